"""A watcher's MQTT topics, and how Home Assistant is told of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from edgenode import __version__
from edgenode.text import slug


@dataclass(frozen=True)
class MqttTopics:
    """The topic names of one watcher, which no other in its cluster shares."""

    # Of the retained topics that every watcher has.
    RETAINED_LEAVES: ClassVar = ("availability", "frame", "problems")

    cluster_id: bytes
    member: str
    watch: str

    @property
    def device_id(self) -> str:
        return slug(f"edgenode_{self.cluster_id.hex()[:8]}_{self.member}_{self.watch}")

    def of(self, leaf: str) -> str:
        return f"edgenode/{slug(self.member)}/{slug(self.watch)}/{leaf}"

    def state(self, label: str) -> str:
        return self.of(f"state/{slug(label)}")

    def entity_filters(self) -> list[str]:
        """They match this watcher's entities and class states, whichever settings or release announced them."""
        return [f"homeassistant/+/{self.device_id}/+/config", self.of("state/+")]

    def discovery(self, labels: Sequence[str]) -> dict[str, str]:
        """By topic: a sensor for each class, one for the watcher's own problems, and the last alert's picture."""
        entities = {
            ("binary_sensor", f"class_{slug(label)}"): _binary_sensor(label, "safety", self.state(label))
            for label in labels
        }
        problem = _binary_sensor("Problem", "problem", self.of("problems"))
        entities["binary_sensor", "problems"] = problem | {"entity_category": "diagnostic"}
        entities["image", "frame"] = {
            "name": "Last alert",
            "image_topic": self.of("frame"),
            "content_type": "image/jpeg",
        }
        device = {
            "identifiers": [self.device_id],
            "name": self.watch,
            "model": "edgenode",
            "sw_version": __version__,
        }
        shared = {"availability_topic": self.of("availability"), "device": device}
        return {
            f"homeassistant/{component}/{self.device_id}/{name}/config": json.dumps(
                {"unique_id": f"{self.device_id}_{name}", **entity, **shared}
            )
            for (component, name), entity in entities.items()
        }


def _binary_sensor(name: str, device_class: str, topic: str) -> dict[str, str]:
    topics = {"state_topic": topic, "json_attributes_topic": topic}
    return {"name": name, "device_class": device_class, **topics, "value_template": "{{ value_json.state }}"}
