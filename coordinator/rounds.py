"""The round loop. Real jobs and placement studies both run it, and differ only in their `Federation`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from coordinator.aggregation import Aggregate, Aggregation
from coordinator.costs import PowerSettings, ResourceUsage
from edgenode.errors import DataError
from edgenode.learning.array_file import Arrays
from edgenode.learning.weights import ModelWeights


@dataclass(frozen=True)
class Policy:
    scheme: str
    # K, or None for all that are online.
    learners: int | None
    min_replies: int
    deadline_s: float
    aggregation: Aggregation
    power: PowerSettings
    seed: int


@dataclass(frozen=True)
class GlobalState:
    """All that the next round depends on."""

    weights: ModelWeights
    moments: Arrays = field(default_factory=dict)
    rounds_done: int = 0


@dataclass(frozen=True)
class RoundSummary:
    round: int
    # On the held-out images, as a fraction.
    accuracy: float | None
    seconds: float
    bytes: int
    # How many devices' examples went into the model, and how many were asked.
    learners: int
    chosen: int
    energy_j: dict[str, float]
    # Why each of the others did not count.
    problems: dict[str, str]
    # With too few replies, the model stays as it was.
    failed: bool


def training_seed(seed: int, number: int, trainer: str) -> int:
    """A resumed job repeats the work of one that was never stopped."""
    return int(np.random.default_rng([seed, number, *trainer.encode()]).integers(2**63))


class TrainingRound:
    def __init__(self, state: GlobalState, chosen: Sequence[str], policy: Policy, started: float) -> None:
        self.number, self.weights, self.chosen = state.rounds_done + 1, state.weights, chosen
        self.started, self.deadline = started, started + policy.deadline_s
        self.usage = ResourceUsage()
        self.problems: dict[str, str] = {}
        self.replies = 0
        self.aggregate = Aggregate(state.weights, policy.aggregation)
        self._policy = policy

    @property
    def has_minimum(self) -> bool:
        return self.replies >= self._policy.min_replies

    def seed_for(self, trainer: str) -> int:
        return training_seed(self._policy.seed, self.number, trainer)

    def accept(
        self, trainer: str, update: Callable[[], ModelWeights], examples: int, devices: int = 1
    ) -> None:
        """Folds in what `trainer` learned from the examples of this many devices, unless it is malformed."""
        try:
            self.aggregate.add(update(), examples, devices)
        except DataError as error:
            self.problems[trainer] = f"Its update was rejected. {error}"
        else:
            self.replies += devices


class Federation(Protocol):
    def now(self) -> float:
        """Seconds on the federation's own clock."""

    def online(self) -> Sequence[str]:
        """The devices that can take part. It may wait for some."""

    def run_round(self, current: TrainingRound) -> None:
        """Has the chosen devices' examples learned by the deadline, and passes each update to `accept`."""

    def apply_update(self, weights: ModelWeights, update: ModelWeights) -> ModelWeights:
        """The model after `update`, exactly as learners will have it."""


def run_rounds(
    federation: Federation, state: GlobalState, policy: Policy, score: Callable[[ModelWeights], float | None]
) -> Iterator[tuple[GlobalState, RoundSummary]]:
    """Plays a round for each item that is asked for."""
    while True:
        online = sorted(federation.online())
        random = np.random.default_rng([policy.seed, state.rounds_done])
        chosen = [online[index] for index in random.permutation(len(online))[: policy.learners]]
        current = TrainingRound(state, chosen, policy, federation.now())
        federation.run_round(current)
        weights, moments = state.weights, state.moments
        if current.has_minimum:
            update, moments = current.aggregate.result(moments)
            weights = federation.apply_update(weights, update)
        state, seconds = GlobalState(weights, moments, current.number), federation.now() - current.started
        record = RoundSummary(
            round=current.number,
            accuracy=score(weights),
            seconds=round(seconds, 4),
            bytes=current.usage.bytes,
            learners=current.replies,
            chosen=len(chosen),
            energy_j=current.usage.energy_j(policy.power, policy.scheme),
            problems=current.problems,
            failed=not current.has_minimum,
        )
        yield state, record
