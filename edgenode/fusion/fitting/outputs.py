"""What fitting and evaluation work from: every model's answers on one data set, and what asking costs."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion import combine
from edgenode.fusion.combine import Probabilities

Labels = NDArray[np.intp]
Float64s = NDArray[np.float64]

_CHUNK_IMAGES = 256


def chunks(image_count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_IMAGES) for start in range(0, image_count, _CHUNK_IMAGES)]


@dataclass(frozen=True)
class NodeProfile:
    """One node's model, and what it costs in work and in time to ask it."""

    name: str
    # The SHA-256 of its model, in hex.
    model: str
    macs: int
    seconds_per_image: float = 0.0
    round_trips_s: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Outputs:
    """Every node's probabilities for every image of one data set, with the true labels if they are known."""

    nodes: tuple[NodeProfile, ...]
    classes: tuple[str, ...]
    # Shaped (nodes, images, classes).
    answers: Probabilities
    labels: Labels | None = None
    # The mean size of an image as it is sent to a peer.
    image_bytes: float = 0.0
    # The speed of each origin's uplink, which its peers share. None: fast enough to ignore.
    uplink_kbit_s: float | None = None

    @property
    def image_count(self) -> int:
        return int(self.answers.shape[1])

    @cached_property
    def names(self) -> list[str]:
        return [node.name for node in self.nodes]

    @cached_property
    def votes(self) -> Labels:
        """Each node's own label for each image."""
        votes: Labels = self.answers.argmax(axis=2)
        return votes

    @cached_property
    def ensemble_labels(self) -> Labels:
        """The labels of the plain mean of all nodes, which a tolerance is measured from."""
        labels: Labels = combine.mean(self.answers).argmax(axis=1)
        return labels

    @property
    def targets(self) -> Labels:
        """What to learn from: the labels, or else the ensemble's (Kumazawa et al. 2024, section III-B)."""
        return self.ensemble_labels if self.labels is None else self.labels

    @cached_property
    def accuracies(self) -> Float64s:
        accuracies: Float64s = (self.votes == self.targets).mean(axis=1)
        return accuracies

    @cached_property
    def compute_shares(self) -> Float64s:
        """Each model's part of the whole ensemble's work."""
        macs = np.array([max(node.macs, 1) for node in self.nodes], np.float64)
        shares: Float64s = macs / macs.sum()
        return shares

    @cached_property
    def fingerprint(self) -> str:
        """Alike for the same models on the same images, in any order."""
        rows = np.unique(self.votes.T.astype(np.int32), axis=0, return_counts=True)
        return hashlib.sha256(b"".join(part.tobytes() for part in rows)).hexdigest()[:16]

    def predict(self, rule: combine.FusionRule, rows: NDArray[np.intp] | list[int]) -> Labels:
        """The labels that `rule` gives when the nodes in `rows` answer, in that order."""
        parts = chunks(self.image_count)
        return np.concatenate([rule(self.answers[rows, part]).argmax(axis=1) for part in parts])

    def select(self, images: NDArray[np.intp]) -> "Outputs":
        labels = None if self.labels is None else self.labels[images]
        return replace(self, answers=self.answers.take(images, axis=1), labels=labels)

    def folds(self, count: int) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """The images to fit on and to score on, `count` times over, with each class spread evenly."""
        by_class = np.argsort(self.targets, kind="stable")
        fold = np.arange(len(by_class)) % count
        return [(by_class[fold != at], by_class[fold == at]) for at in range(count)]

    def stage_seconds(self, origin: int, peers: Sequence[int]) -> float:
        """How long the origin waits when it asks these peers at once."""
        round_trips_s = self.nodes[origin].round_trips_s
        slowest_s = max(
            round_trips_s.get(self.nodes[peer].name, 0.0) + self.nodes[peer].seconds_per_image
            for peer in peers
        )
        if self.uplink_kbit_s is None:
            return slowest_s
        return slowest_s + len(peers) * self.image_bytes * 8 / (1000 * self.uplink_kbit_s)

    def ensemble_seconds(self, origin: int) -> float:
        """The origin's own model runs while it waits for all of its peers."""
        peers = [peer for peer in range(len(self.nodes)) if peer != origin]
        return max(self.nodes[origin].seconds_per_image, self.stage_seconds(origin, peers) if peers else 0.0)
