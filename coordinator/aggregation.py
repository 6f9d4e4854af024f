"""The checks that stand between the learners' updates and any strategy. Pure numpy."""

import math

import numpy as np

from coordinator.strategies.base import HeldUpdates, Strategy
from edgenode.errors import DataError
from edgenode.learning.array_file import Arrays
from edgenode.learning.weights import FlatArray, ModelWeights

# Without `max_norm`, an update is at most this many times as long as the model's own parameters.
_RELATIVE_NORM_MAX = 3.0
# Running statistics start at 0 and 1, and may honestly move far in the first round.
_RELATIVE_STATISTICS_MAX = 1e4


class Aggregator:
    """Checks and clips one round's updates as they arrive, and has the strategy make one of them."""

    def __init__(self, weights: ModelWeights, strategy: Strategy) -> None:
        self._weights, self._strategy, self._counters = weights, strategy, weights.counters
        self._held: list[HeldUpdates] = [[] for _ in weights.floats]
        parameters, *statistics = (max(_norm(array), 1.0) for array in weights.floats)
        self._bounds = [strategy.max_norm or _RELATIVE_NORM_MAX * parameters]
        self._bounds += [_RELATIVE_STATISTICS_MAX * norm for norm in statistics]

    def clipped(self, update: ModelWeights) -> ModelWeights:
        """The update, scaled down if it is too long. Raises a DataError if it is malformed."""
        update.check_like(self._weights)
        arrays = []
        for array, bound in zip(update.floats, self._bounds, strict=True):
            if not math.isfinite(norm := _norm(array)):
                raise DataError("It holds values that are NaN, infinite or absurdly large.")
            arrays.append(array * np.float32(bound / norm) if norm > bound else array)
        if (update.variances < 0).any():
            raise DataError("It holds a negative variance.")
        counters = np.maximum(update.counters, self._weights.counters)
        return ModelWeights(arrays[0], arrays[1], arrays[2], counters)

    def add(self, update: ModelWeights, examples: int, devices: int = 1) -> None:
        """`devices` are those whose examples it was trained on. A rejected update leaves no trace."""
        if examples < 1 or devices < 1:
            raise DataError("It claims no examples.")
        update, is_first = self.clipped(update), not self._held[0]
        for held, array in zip(self._held, update.floats, strict=True):
            self._strategy.accumulate(held, array, min(examples, devices * self._strategy.max_examples))
        # The least, so that no learner can drive a counter to overflow.
        self._counters = update.counters if is_first else np.minimum(self._counters, update.counters)

    def result(self, state: Arrays) -> tuple[ModelWeights, Arrays]:
        """The round's update, and the strategy's next state. Only parameters pass through its server step."""
        parameters, *statistics = map(self._strategy.aggregate, self._held)
        parameters, state = self._strategy.server_step(parameters, state)
        floats = [np.asarray(array, np.float32) for array in (parameters, *statistics)]
        return ModelWeights(floats[0], floats[1], floats[2], self._counters), state


def _norm(values: FlatArray) -> float:
    # einsum stays on this thread, where a dot product would wake BLAS's spinning ones.
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.sqrt(np.einsum("i,i", values, values)))
