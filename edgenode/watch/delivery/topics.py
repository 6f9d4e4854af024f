"""A watcher's MQTT topics, and how Home Assistant is told of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgenode import __version__
from edgenode.watch.slug import slug


@dataclass(frozen=True)
class Topics:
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

    def discovery(self, labels: Sequence[str]) -> dict[str, str]:
        """By topic: a sensor for each class, one for the watcher's own trouble, and the last alert's picture."""
        entities: dict[tuple[str, str], dict[str, Any]] = {
            ("binary_sensor", f"class_{slug(label)}"): {
                "name": label,
                "device_class": "safety",
                "state_topic": self.state(label),
                "json_attributes_topic": self.state(label),
                "value_template": "{{ value_json.state }}",
            }
            for label in labels
        }
        entities["binary_sensor", "problems"] = {
            "name": "Problem",
            "device_class": "problem",
            "entity_category": "diagnostic",
            "state_topic": self.of("problems"),
            "json_attributes_topic": self.of("problems"),
            "value_template": "{{ value_json.state }}",
        }
        entities["image", "frame"] = {
            "name": "Last alert",
            "image_topic": self.of("frame"),
            "content_type": "image/jpeg",
        }
        shared = {
            "availability_topic": self.of("availability"),
            "device": {
                "identifiers": [self.device_id],
                "name": self.watch,
                "model": "edgenode",
                "sw_version": __version__,
            },
        }
        return {
            f"homeassistant/{component}/{self.device_id}/{name}/config": json.dumps(
                {"unique_id": f"{self.device_id}_{name}", **entity, **shared}
            )
            for (component, name), entity in entities.items()
        }
