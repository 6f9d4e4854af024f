"""What every aggregation strategy is, and what it may override."""

from abc import abstractmethod
from typing import Annotated

from edgenode import limits
from edgenode.errors import DataError
from edgenode.learning.array_file import Arrays
from edgenode.learning.config import TrainingConfig
from edgenode.learning.weights import FlatArray
from edgenode.settings.toml import SettingsTable, between

# Few enough that temporary arrays stay in the processor's cache.
VALUES_AT_ONCE = 65_536
# Updates to one array of the model, each with the number of examples behind it.
HeldUpdates = list[tuple[FlatArray, int]]


class Strategy(SettingsTable, frozen=True):
    """How a round's updates become one. A subclass defines `aggregate`, and its fields are keys of [aggregation].

    An update is a change to the model, checked and clipped. Parameters and statistics are aggregated apart.
    """

    # A longer update is scaled down to this Euclidean norm.
    max_norm: Annotated[float, between(1e-9, 1e12)] | None = None
    # A device that claims more examples counts as this many.
    max_examples: Annotated[int, between(1, 10**9)] = 100_000

    def configure_training(self, config: TrainingConfig) -> TrainingConfig:
        """How the learners train, given the job's [training] table."""
        return config

    def accumulate(self, held: HeldUpdates, values: FlatArray, examples: int) -> None:
        """Takes an update as it arrives. By default all of them are held until the round ends."""
        if (len(held) + 1) * values.nbytes > (limit := limits.HELD_UPDATES_MAX_BYTES):
            raise DataError(f"The round's updates are past the limit of {limit // limits.MIB:,} MiB.")
        held.append((values, examples))

    @abstractmethod
    def aggregate(self, held: HeldUpdates) -> FlatArray:
        """One update from what `accumulate` held, which is never empty."""

    def server_step(self, parameters: FlatArray, state: Arrays) -> tuple[FlatArray, Arrays]:
        """The step to take for the aggregated parameters, and state for the next round, which is checkpointed."""
        return parameters, {}
