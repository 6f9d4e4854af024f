"""What `edgenode calibrate` installs, and what one node makes of it for the models that run now."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from edgenode.fusion import combine
from edgenode.fusion.cascade import Policy
from edgenode.fusion.combine import Probabilities
from edgenode.fusion.plan import FittedCascade, Plan
from edgenode.fusion.weights import Weights, accuracy_weights

# Live agreement is averaged over about this many images.
_ADAPT_WINDOW_IMAGES = 2000
# With fewer nodes, agreeing with the mean shows confidence and not accuracy.
_ADAPT_MIN_NODES = 3


@dataclass(frozen=True)
class FittedNode:
    name: str
    # The SHA-256 of its model, in hex.
    model: str
    # The share of images on which it gave the label; without labels, the ensemble's label.
    accuracy: float
    # The share on which it gave the plain mean's label: the level that live traffic is compared with.
    agreement: float
    augmentations: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Calibration:
    classes: tuple[str, ...]
    nodes: tuple[FittedNode, ...]
    images: int
    labelled: bool
    tolerance: float
    weighting: str = "none"
    # One row for each of `nodes`. None is the plain mean.
    weights: Weights | None = None
    adapt: bool = False
    plans: Mapping[str, Plan] = field(default_factory=dict)
    # Only for `evaluate`, so that what it compares with was fitted to the same images: every weighting,
    # and for each origin the paper's threshold at each m.
    weightings: Mapping[str, Weights] = field(default_factory=dict)
    thresholds: Mapping[str, Mapping[int, float]] = field(default_factory=dict)
    # Recognizes the images that it was fitted to.
    fingerprint: str = ""

    @classmethod
    def from_json(cls, content: bytes) -> Calibration:
        from edgenode.fusion import calibration_file

        return calibration_file.parse(content)

    def to_json(self) -> bytes:
        from edgenode.fusion import calibration_file

        return calibration_file.render(self)

    @cached_property
    def summary(self) -> str:
        parts = [
            f"{self.images:,} {'labelled' if self.labelled else 'unlabelled'} images",
            f"tolerance {self.tolerance:g} points",
            f"weights: {self.weighting}" + (" (adapting)" if self.adapt else ""),
        ]
        if any(node.augmentations for node in self.nodes):
            parts.append("fitted TTA")
        return f"{', '.join(parts)} (id {hashlib.sha256(self.to_json()).hexdigest()[:8]})"

    def augmentations(self, model: str) -> Sequence[tuple[str, str]]:
        """The policies fitted to the model with this digest; empty if there are none."""
        return next((node.augmentations for node in self.nodes if node.model == model), ())

    def apply(self, origin: str, models: Mapping[str, str], classes: Sequence[str]) -> AppliedCalibration:
        """`models` gives the digest of the model that each node runs now."""
        return AppliedCalibration(self, origin, models, classes)


class AppliedCalibration:
    """A calibration as one origin uses it. Nothing fitted to one model is ever applied to another."""

    def __init__(
        self, calibration: Calibration, origin: str, models: Mapping[str, str], classes: Sequence[str]
    ) -> None:
        same_classes = set(classes) == set(calibration.classes)
        fitted = {node.name: node.model for node in calibration.nodes} if same_classes else {}
        self.stale = tuple(name for name, model in models.items() if fitted.get(name) != model)

        # A plan's thresholds hold only for the models that it was fitted with.
        plan = calibration.plans.get(origin)
        self.cascade: Policy | None = None
        if plan and origin in models and not set(plan.relied_on) & set(self.stale):
            self.cascade = FittedCascade(plan, classes, self.stale)

        self._rows = {
            node.name: row
            for row, node in enumerate(calibration.nodes)
            if node.name in models and node.name not in self.stale
        }
        self._weights: Weights | None = None
        if calibration.weights and self._rows:
            values = calibration.weights.values
            if values.ndim == 2:
                columns = {name: column for column, name in enumerate(calibration.classes)}
                values = values[:, [columns[name] for name in classes]]
            # The extra last row is for any model that the calibration does not know.
            values = np.concatenate([values, np.median(values, axis=0, keepdims=True)])
            self._weights = replace(calibration.weights, values=values)

        self._adapt = calibration.adapt
        self._accuracies = np.array([node.accuracy for node in calibration.nodes])
        self._agreements = np.array([node.agreement for node in calibration.nodes])
        self._drifts = np.zeros(len(calibration.nodes))

    def fuse(self, nodes: Sequence[str], answers: Probabilities) -> Probabilities:
        if self._weights is None:
            return combine.mean(answers)
        return self._weights.fuse(np.array([self._rows.get(name, -1) for name in nodes]), answers)

    def observe(self, nodes: Sequence[str], answers: Probabilities) -> None:
        """Move each node's accuracy as its agreement with the plain mean has moved, relative to the rest.

        The weighted mean is not the judge, because the heaviest node would then confirm itself.
        """
        if not self._adapt or self._weights is None or self._weights.temperature is None:
            return
        known = [at for at, name in enumerate(nodes) if name in self._rows]
        if len(known) < _ADAPT_MIN_NODES or not answers.shape[1]:
            return
        rows = [self._rows[nodes[at]] for at in known]
        agreed = answers.argmax(axis=2)[known] == combine.mean(answers).argmax(axis=1)
        surprise = agreed.mean(axis=1) - self._agreements[rows] - self._drifts[rows]
        step = -np.expm1(-answers.shape[1] / _ADAPT_WINDOW_IMAGES)
        self._drifts[rows] += step * (surprise - surprise.mean())
        values = accuracy_weights(self._accuracies + self._drifts, self._weights.temperature)
        self._weights.values[:] = [*values, np.median(values)]
