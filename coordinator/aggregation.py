"""Checking the learners' updates, and making one update of them. Pure numpy."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Protocol

import numpy as np

from edgenode import limits
from edgenode.errors import DataError, SettingsError
from edgenode.learning.array_file import Arrays
from edgenode.learning.weights import FlatArray, ModelWeights
from edgenode.limits import MIB
from edgenode.settings.toml import SettingsTable, between

# FedAdam's constants (Reddi et al., 2021).
_BETA_1, _BETA_2, _TAU = 0.9, 0.99, 1e-3
# Without `max_norm`, an update is at most this many times as long as the model's own parameters.
_RELATIVE_NORM_MAX = 3.0
# Running statistics start at 0 and 1, and may honestly move far in the first round.
_RELATIVE_STATISTICS_MAX = 1e4
# Few enough that the temporary arrays stay in the processor's cache.
_VALUES_AT_ONCE = 65_536


class Aggregation(SettingsTable, frozen=True):
    method: str = "fedavg"
    # The share of the values that the trimmed mean drops at each end, rounded up.
    trim: Annotated[float, between(0, 0.5)] = 0.2
    server_learning_rate: Annotated[float, between(1e-9, 10)] = 0.01
    # A longer update is scaled down to this Euclidean norm.
    max_norm: Annotated[float, between(1e-9, 1e12)] | None = None
    # A device that claims more examples counts as this many.
    max_examples: Annotated[int, between(1, 10**9)] = 100_000

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise SettingsError(f"method is one of {', '.join(METHODS)}, not {self.method!r}.")


class _Fold(Protocol):
    def add(self, values: FlatArray, weight: int) -> None: ...

    def result(self) -> FlatArray: ...


class _WeightedMean:
    """Holds one array, however many are added."""

    def __init__(self, size: int) -> None:
        self._mean, self._weight = np.empty(size, np.float32), 0

    def add(self, values: FlatArray, weight: int) -> None:
        self._weight += weight
        if self._weight == weight:
            self._mean[:] = values
            return
        share = np.float32(weight / self._weight)
        for start in range(0, len(values), _VALUES_AT_ONCE):
            mean = self._mean[start : start + _VALUES_AT_ONCE]
            mean += (values[start : start + _VALUES_AT_ONCE] - mean) * share

    def result(self) -> FlatArray:
        return self._mean


class _TrimmedMean:
    """Ignores the weights, which a liar could claim freely. Trimming a half leaves the median."""

    def __init__(self, trim: float) -> None:
        self._trim, self._held = trim, list[FlatArray]()

    def add(self, values: FlatArray, weight: int) -> None:
        if (len(self._held) + 1) * values.nbytes > limits.HELD_UPDATES_MAX_BYTES:
            raise DataError(
                f"The round's updates are past the limit of {limits.HELD_UPDATES_MAX_BYTES // MIB:,} MiB."
            )
        self._held.append(values)

    def result(self) -> FlatArray:
        count, result = len(self._held), np.empty_like(self._held[0])
        dropped = min(math.ceil(round(self._trim * count, 9)), (count - 1) // 2)
        for start in range(0, len(result), _VALUES_AT_ONCE):
            part = slice(start, start + _VALUES_AT_ONCE)
            ordered = np.sort([values[part] for values in self._held], axis=0)
            result[part] = ordered[dropped : count - dropped].mean(axis=0)
        return result


METHODS: dict[str, Callable[[Aggregation, int], _Fold]] = {
    "fedavg": lambda _, size: _WeightedMean(size),
    "fedprox": lambda _, size: _WeightedMean(size),
    "fedadam": lambda _, size: _WeightedMean(size),
    "median": lambda *_: _TrimmedMean(0.5),
    "trimmed-mean": lambda settings, _: _TrimmedMean(settings.trim),
}


class Aggregate:
    """One round's updates to `weights`, folded in as they arrive."""

    def __init__(self, weights: ModelWeights, settings: Aggregation) -> None:
        self._weights, self._settings = weights, settings
        self._folds = [METHODS[settings.method](settings, len(array)) for array in _floats(weights)]
        self._counters = weights.counters
        self._empty = True
        norms = [max(_norm(array), 1.0) for array in _floats(weights)]
        self._bounds = [
            settings.max_norm or _RELATIVE_NORM_MAX * norms[0],
            *(_RELATIVE_STATISTICS_MAX * norm for norm in norms[1:]),
        ]

    def bounded(self, update: ModelWeights) -> ModelWeights:
        """The update, scaled down if it is too long. Raises a DataError if it is malformed."""
        update.check_like(self._weights)
        arrays = []
        for array, bound in zip(_floats(update), self._bounds, strict=True):
            norm = _norm(array)
            if not math.isfinite(norm):
                raise DataError("It holds values that are NaN, infinite or absurdly large.")
            arrays.append(array * np.float32(bound / norm) if norm > bound else array)
        if (update.variances < 0).any():
            raise DataError("It holds a negative variance.")
        return ModelWeights(
            arrays[0], arrays[1], arrays[2], np.maximum(update.counters, self._weights.counters)
        )

    def add(self, update: ModelWeights, examples: int, devices: int = 1) -> None:
        """`devices` are those whose examples it was trained on. A rejected update leaves no trace."""
        if examples < 1 or devices < 1:
            raise DataError("It claims no examples.")
        update = self.bounded(update)
        for fold, array in zip(self._folds, _floats(update), strict=True):
            fold.add(array, min(examples, devices * self._settings.max_examples))
        # The least, so that no learner can drive a counter to overflow.
        self._counters = update.counters if self._empty else np.minimum(self._counters, update.counters)
        self._empty = False

    def result(self, moments: Arrays) -> tuple[ModelWeights, Arrays]:
        """The round's update, and the server optimizer's next state. Only parameters pass through it."""
        parameters, statistics, variances = (fold.result() for fold in self._folds)
        update = ModelWeights(parameters, statistics, variances, self._counters)
        if self._settings.method != "fedadam":
            return update, {}
        first = _BETA_1 * moments.get("first", np.float32(0)) + (1 - _BETA_1) * parameters
        second = _BETA_2 * moments.get("second", np.float32(_TAU**2)) + (1 - _BETA_2) * np.square(parameters)
        step = (self._settings.server_learning_rate * first / (np.sqrt(second) + _TAU)).astype(np.float32)
        return replace(update, parameters=step), {"first": first, "second": second}


def _floats(weights: ModelWeights) -> tuple[FlatArray, FlatArray, FlatArray]:
    return weights.parameters, weights.statistics, weights.variances


def _norm(values: FlatArray) -> float:
    # einsum stays on this thread, where a dot product would wake BLAS's spinning ones.
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.sqrt(np.einsum("i,i", values, values)))
