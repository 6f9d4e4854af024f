"""The strategies that resist poison. They ignore the numbers of examples, which a liar could claim freely."""

import math
from typing import Annotated

import numpy as np

from coordinator.strategies.base import VALUES_AT_ONCE, HeldUpdates, Strategy
from edgenode.learning.weights import FlatArray
from edgenode.settings.toml import between


class Median(Strategy, frozen=True):
    """The median of each coordinate."""

    def aggregate(self, held: HeldUpdates) -> FlatArray:
        return _trimmed_mean(held, 0.5)


class TrimmedMean(Strategy, frozen=True):
    """The mean of each coordinate, without the share `trim` of the values at each end, rounded up."""

    trim: Annotated[float, between(0, 0.5)] = 0.2

    def aggregate(self, held: HeldUpdates) -> FlatArray:
        return _trimmed_mean(held, self.trim)


def _trimmed_mean(held: HeldUpdates, trim: float) -> FlatArray:
    count, result = len(held), np.empty_like(held[0][0])
    dropped = min(math.ceil(round(trim * count, 9)), (count - 1) // 2)
    for start in range(0, len(result), VALUES_AT_ONCE):
        part = slice(start, start + VALUES_AT_ONCE)
        ordered = np.sort([values[part] for values, _ in held], axis=0)
        result[part] = ordered[dropped : count - dropped].mean(axis=0)
    return result
