"""Asking the cluster about a frame: the cascade for every one, and consensus for one that may start an event."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from edgenode.client.sync_client import Client
from edgenode.errors import EdgenodeError, UnavailableError, UsageError
from edgenode.images.preprocess import Geometry
from edgenode.inference.request import Result
from edgenode.settings.watch import WatchSettings
from edgenode.text import listed
from edgenode.watch.alerts import Alert, as_jpeg, as_text
from edgenode.watch.regions import Region, regions
from edgenode.watch.sources.frames import Frame

# How soon a pushed model that crops is noticed.
_REFRESH_EVERY_S = 30.0


@dataclass(frozen=True)
class ClassScore:
    """One class's highest probability in a frame, with the region and the cascade's result that gave it."""

    label: str
    probability: float
    region: Region
    result: Result


def check_labels(labels: Sequence[str], classes: Sequence[str]) -> None:
    for label in labels:
        if label not in classes:
            raise UsageError(
                f"The cluster has no class {label!r} to alert on: its classes are {listed(classes, 20)}."
            )


class FrameClassifier:
    """Sends a watcher's frames to the cluster, cut into regions that suit the nodes' present models."""

    def __init__(self, client: Client, settings: WatchSettings) -> None:
        self._client, self._settings = client, settings
        # A node that is down keeps its place, because it may be back before the next refresh.
        self._geometries: dict[str, Geometry] = {}
        self._refreshed_s = -math.inf

    def score(self, frame: Frame) -> list[ClassScore]:
        """One for each class that is watched for."""
        settings, geometries = self._settings, self._input_geometries()
        parts = regions(frame.picture, geometries, settings.tiles)
        images = [part.picture for part in parts]
        results = list(
            self._client.classify_many(images, mode="cascade", timeout=settings.timeout_s, probabilities=True)
        )
        classes = self._client.classes
        check_labels(settings.alert_on, classes)
        rows = []
        for result in results:
            if result.probabilities is None or len(result.probabilities) != len(classes):
                raise result.exception or UnavailableError("The cluster's classes are changing.")
            rows.append(result.probabilities)
        scores = []
        for label in dict.fromkeys(settings.alert_on):
            column = [float(row[classes.index(label)]) for row in rows]
            best = column.index(max(column))
            scores.append(ClassScore(label, column[best], parts[best], results[best]))
        return scores

    def confirm(self, frame: Frame, score: ClassScore, request_id: str) -> Alert:
        """What the alert says of the frame. If consensus gives no answer, it says what the cascade saw."""
        jpeg = as_jpeg(score.region.picture)
        try:
            result = self._client.classify(
                jpeg, mode="consensus", request_id=request_id, timeout=self._settings.timeout_s
            )
            facts = {"confirmed": result.label == score.label, **result.to_json()}
        except EdgenodeError as error:
            seen = {"label": score.label, "confidence": round(score.probability, 6)}
            facts = {"confirmed": False, "reason": str(error), **score.result.to_json(), **seen}
        facts |= {"file": frame.file, "region": score.region.box, "frame": as_text(jpeg)}
        if score.region.box:
            facts["whole_frame"] = as_text(as_jpeg(frame.picture))
        return facts

    def _input_geometries(self) -> list[Geometry]:
        if time.monotonic() - self._refreshed_s > _REFRESH_EVERY_S or not self._geometries:
            nodes = self._client.status().nodes
            known = {node.name: node.geometry or self._geometries.get(node.name) for node in nodes}
            self._geometries = {name: geometry for name, geometry in known.items() if geometry}
            self._refreshed_s = time.monotonic()
        if not self._geometries:
            raise UnavailableError("No node is up with a model: see `edgenode status`.")
        return list(self._geometries.values())
