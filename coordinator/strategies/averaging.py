"""The strategies that take a weighted mean. They hold one array, however many learners reply."""

from typing import Annotated

import numpy as np
from msgspec.structs import replace

from coordinator.strategies.base import VALUES_AT_ONCE, HeldUpdates, Strategy
from edgenode.learning.array_file import Arrays
from edgenode.learning.config import TrainingConfig
from edgenode.learning.weights import FlatArray
from edgenode.settings.toml import between

_FEDPROX_MU = 0.01
_BETA_1, _BETA_2, _TAU = 0.9, 0.99, 1e-3


class FedAvg(Strategy, frozen=True):
    """The mean of the updates, weighted by their examples, and kept up to date as they arrive."""

    def accumulate(self, held: HeldUpdates, values: FlatArray, examples: int) -> None:
        if not held:
            held.append((values.copy(), examples))
            return
        mean, total = held[0] = held[0][0], held[0][1] + examples
        for start in range(0, len(values), VALUES_AT_ONCE):
            part = mean[start : start + VALUES_AT_ONCE]
            part += (values[start : start + VALUES_AT_ONCE] - part) * np.float32(examples / total)

    def aggregate(self, held: HeldUpdates) -> FlatArray:
        return held[0][0]


class FedProx(FedAvg, frozen=True):
    """FedAvg, with learners pulled towards the round's starting weights (Li et al., 2020)."""

    def configure_training(self, config: TrainingConfig) -> TrainingConfig:
        return replace(config, proximal_mu=config.proximal_mu or _FEDPROX_MU)


class FedAdam(FedAvg, frozen=True):
    """Adam on the coordinator, with FedAvg's mean as its gradient (Reddi et al., 2021)."""

    server_learning_rate: Annotated[float, between(1e-9, 10)] = 0.01

    def server_step(self, parameters: FlatArray, state: Arrays) -> tuple[FlatArray, Arrays]:
        first = _BETA_1 * state.get("first", np.float32(0)) + (1 - _BETA_1) * parameters
        second = _BETA_2 * state.get("second", np.float32(_TAU**2)) + (1 - _BETA_2) * np.square(parameters)
        step = self.server_learning_rate * first / (np.sqrt(second) + _TAU)
        return step.astype(np.float32, copy=False), {"first": first, "second": second}
