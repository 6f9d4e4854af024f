"""What `edgenode calibrate` installs, and its JSON. Whatever parses is safe to serve with."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from edgenode import limits
from edgenode.errors import DataError
from edgenode.files import parse_versioned
from edgenode.fusion.plan import MEASURES, NEVER, Plan, Stage
from edgenode.fusion.weights import WEIGHT_MIN, Weights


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
        return _parse(content)

    def to_json(self) -> bytes:
        return _render(self)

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


FORMAT = 1

_SIGNED = "shear-x shear-y translate-x translate-y rotate brightness color contrast sharpness"
# The keys of images.augment.TRANSFORMS, which this package may not import.
TRANSFORM_NAMES = frozenset(
    ["identity", "flip", "autocontrast", "equalize", "posterize", "solarize"]
    + [name + sign for name in _SIGNED.split() for sign in "+-"]
)
_WEIGHT_RANGE = (WEIGHT_MIN / 2, 1e3)


def _render(calibration: Calibration) -> bytes:
    document = {"format": FORMAT, **asdict(calibration)}
    content = json.dumps(document, default=np.ndarray.tolist, separators=(",", ":")).encode()
    _check_size(content)
    return content


def _parse(content: bytes) -> Calibration:
    _check_size(content)
    document = parse_versioned(content, "The calibration", FORMAT, DataError)
    try:
        classes = _names(document["classes"], 2, limits.CLASSES_MAX)
        nodes = tuple(_node(node) for node in document["nodes"])
        names = _names([node.name for node in nodes], 1, limits.NODES_MAX)
        weights = document["weights"]
        return Calibration(
            classes=classes,
            nodes=nodes,
            images=int(_number(document["images"], 1, 2**53)),
            labelled=bool(document["labelled"]),
            tolerance=_number(document["tolerance"], 0, 100),
            weighting=_names([document["weighting"]], 1, 1)[0],
            weights=None if weights is None else _weights(weights, len(nodes), len(classes)),
            adapt=bool(document["adapt"]),
            plans={origin: _plan(plan, origin, names, classes) for origin, plan in document["plans"].items()},
            weightings={
                name: _weights(each, len(nodes), len(classes))
                for name, each in document["weightings"].items()
            },
            thresholds={origin: _thresholds(each) for origin, each in document["thresholds"].items()},
            fingerprint=str(document["fingerprint"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as cause:
        reason = f"{cause} is missing" if isinstance(cause, KeyError) else str(cause)
        raise DataError(
            f"The calibration is damaged ({reason:.120}): run edgenode calibrate again."
        ) from None


def is_newer(content: bytes) -> bool:
    """Whether a later release wrote it, where `from_json` refuses that and damage alike."""
    try:
        return bool(json.loads(content)["format"] > FORMAT)
    except (ValueError, RecursionError, KeyError, TypeError):
        return False


def _check_size(content: bytes) -> None:
    if len(content) > limits.CALIBRATION_MAX_BYTES:
        raise DataError(
            f"The calibration is past the limit of {limits.CALIBRATION_MAX_BYTES // limits.MIB} MiB: "
            "calibrate with --weights accuracy, or with more images of each class."
        )


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def _number(value: Any, low: float, high: float) -> float:
    _require(isinstance(value, int | float) and low <= value <= high, f"{value!r:.20} is out of range")
    return float(value)


def _names(values: Any, fewest: int, most: int) -> tuple[str, ...]:
    _require(isinstance(values, list) and fewest <= len(values) <= most, "a list has the wrong length")
    for value in values:
        _require(
            isinstance(value, str) and 0 < len(value) <= limits.LABEL_MAX_CHARACTERS, "a name is not text"
        )
    _require(len(set(values)) == len(values), "a name is repeated")
    return tuple(values)


def _node(node: Any) -> FittedNode:
    policies = tuple((first, second) for first, second in node["augmentations"])
    _require(len(policies) <= limits.AUGMENTATIONS_MAX, "there are too many augmentations")
    _require(all(map(TRANSFORM_NAMES.issuperset, policies)), "an augmentation is unknown")
    _require(len(bytes.fromhex(node["model"])) == 32, "a model's digest is not a SHA-256")
    accuracy, agreement = _number(node["accuracy"], 0, 1), _number(node["agreement"], 0, 1)
    return FittedNode(node["name"], node["model"], accuracy, agreement, policies)


def _weights(weights: Any, node_count: int, class_count: int) -> Weights:
    values = np.array(weights["values"], np.float64)
    scale, temperature = (
        None if weights[key] is None else _number(weights[key], 1e-4, 1e4)
        for key in ("logit_scale", "temperature")
    )
    per_class = values.shape == (node_count, class_count) and scale is None and temperature is None
    _require(per_class or values.shape == (node_count,), "the weights have the wrong shape")
    for extreme in (values.min(), values.max()):
        _number(float(extreme), *_WEIGHT_RANGE)
    return Weights(values.astype(np.float32), scale, temperature)


def _thresholds(thresholds: Any) -> dict[int, float]:
    return {
        int(_number(int(m), 1, limits.NODES_MAX)): _number(value, 0, 1) for m, value in thresholds.items()
    }


def _plan(plan: Any, origin: str, names: tuple[str, ...], classes: tuple[str, ...]) -> Plan:
    nodes = _names(plan["nodes"], 1, len(names))
    _require(nodes[0] == origin and set(nodes) <= set(names), "a cascade names the wrong nodes")
    weights = tuple(_number(weight, *_WEIGHT_RANGE) for weight in plan["weights"])
    _require(len(weights) == len(nodes), "a cascade's weights do not match its nodes")
    stages = tuple(
        Stage(
            int(_number(stage["size"], 1, len(nodes))),
            stage["measure"],
            _number(stage["threshold"], 0, NEVER),
            _number(stage["give_up"], 0, 1),
        )
        for stage in plan["stages"]
    )
    _require(all(stage.measure in MEASURES for stage in stages), "a confidence measure is unknown")
    sizes = [stage.size for stage in stages]
    _require(sizes[:1] == [1] and sum(sizes) <= len(nodes), "a cascade's stages do not match its nodes")
    guards = {name: _number(level, 0, 1) for name, level in plan["guards"].items()}
    _require(set(guards) <= set(classes), "a guarded class is unknown")
    return Plan(nodes, weights, stages, guards)
