"""A job file. docs/training.md describes every key."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from coordinator.aggregation import Aggregation
from coordinator.costs import Power
from edgenode import limits
from edgenode.errors import SettingsError
from edgenode.learning.recipe import Lesson
from edgenode.learning.settings import DEFAULT_COORDINATOR, check_address, check_range
from edgenode.toml_settings import build, read_toml

Scheme = Literal["fl", "ael", "rel", "cl"]

_FEDPROX_MU = 0.01


@dataclass(frozen=True)
class ModelChoice:
    # A built-in name, a hub name such as timm/resnet18.a1_in1k, or a key of `modules`.
    architecture: str = "cnn"
    size: int = 32
    width: float = 1.0
    modules: dict[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_range("size", self.size, 8, limits.MODEL_MAX_SIDE_PIXELS)
        check_range("width", self.width, 0.01, 16)


@dataclass(frozen=True)
class Rounds:
    count: int = 10
    # K. By default, all that are online.
    learners: int | None = None
    min_replies: int = 1
    deadline_s: float = 1800.0
    # How long a learner that is not connected is waited for: at the start, and after it drops out.
    grace_s: float = 10.0
    images_per_round: int | None = None
    compress: bool = False

    def __post_init__(self) -> None:
        check_range("count", self.count, 1, limits.ROUNDS_MAX)
        check_range("learners", self.learners, 1, limits.NODES_MAX)
        check_range("min_replies", self.min_replies, 1, self.learners or limits.NODES_MAX)
        check_range("deadline_s", self.deadline_s, 0.1, limits.ROUND_DEADLINE_MAX_S)
        check_range("grace_s", self.grace_s, 0, limits.ROUND_DEADLINE_MAX_S)
        check_range("images_per_round", self.images_per_round, 2, 10**9)


@dataclass(frozen=True)
class Rollout:
    # By default, every node.
    nodes: tuple[str, ...] = ()
    # On each node's own images, so that the nodes keep different models. With 0, all get the same one.
    fine_tune_epochs: int = 1
    quantize: bool = True
    # By default, a quarter of training.learning_rate.
    fine_tune_learning_rate: float | None = None

    def __post_init__(self) -> None:
        check_range("fine_tune_epochs", self.fine_tune_epochs, 0, 1000)
        check_range("fine_tune_learning_rate", self.fine_tune_learning_rate, 1e-9, 10)


@dataclass(frozen=True)
class Job:
    name: str
    scheme: Scheme = "fl"
    listen: str = DEFAULT_COORDINATOR
    # Labelled images that no learner trains on.
    held_out: Path | None = None
    seed: int = 0
    model: ModelChoice = field(default_factory=ModelChoice)
    training: Lesson = field(default_factory=Lesson)
    rounds: Rounds = field(default_factory=Rounds)
    aggregation: Aggregation = field(default_factory=Aggregation)
    power: Power = field(default_factory=Power)
    rollout: Rollout | None = None

    def __post_init__(self) -> None:
        # It names a folder.
        if not re.fullmatch(r"\w[\w .-]{0,62}", self.name) or self.name.endswith(".json"):
            raise SettingsError(f"name is up to 63 letters, digits, spaces and . _ -, not {self.name!r}.")
        check_address("listen", self.listen)
        check_range("seed", self.seed, 0, 2**32 - 1)
        if self.rollout and self.held_out is None:
            raise SettingsError("rollout needs held_out: labelled images on which to judge the new models.")


def read_job(path: Path) -> Job:
    return build(Job, {"name": re.sub(r"\W+", "-", path.stem).strip("-")[:63], **read_toml(path)}, path)


def lesson_for(training: Lesson, aggregation: Aggregation) -> Lesson:
    """FedProx is FedAvg on the server: the difference is in what the learners minimize."""
    if aggregation.method == "fedprox" and not training.proximal_mu:
        return replace(training, proximal_mu=_FEDPROX_MU)
    return training
