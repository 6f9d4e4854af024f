"""A job file. docs/training.md describes every key."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec.structs import replace

from coordinator.aggregation import Aggregation
from coordinator.costs import PowerSettings
from edgenode import limits
from edgenode.errors import SettingsError
from edgenode.learning.config import TrainingConfig
from edgenode.settings.learner import DEFAULT_COORDINATOR
from edgenode.settings.toml import SettingsTable, between, build, checked_address, read_toml

Scheme = Literal["fl", "ael", "rel", "cl"]

_FEDPROX_MU = 0.01


def check_min_replies(min_replies: int, learners: int) -> None:
    if min_replies > learners:
        raise SettingsError(f"min_replies is from 1 to {learners} (the learners), not {min_replies}.")


class ModelSettings(SettingsTable, frozen=True):
    # A built-in name, a hub name such as timm/resnet18.a1_in1k, or a key of `modules`.
    architecture: str = "cnn"
    size: Annotated[int, between(8, limits.MODEL_MAX_SIDE_PIXELS)] = 32
    width: Annotated[float, between(0.01, 16)] = 1.0
    modules: dict[str, Path] = {}


class RoundSettings(SettingsTable, frozen=True):
    count: Annotated[int, between(1, limits.ROUNDS_MAX)] = 10
    # K. By default, all that are online.
    learners: Annotated[int, between(1, limits.NODES_MAX)] | None = None
    min_replies: Annotated[int, between(1, limits.NODES_MAX)] = 1
    deadline_s: Annotated[float, between(0.1, limits.ROUND_DEADLINE_MAX_S)] = 1800.0
    # How long a learner that is not connected is waited for: at the start, and after it drops out.
    grace_s: Annotated[float, between(0, limits.ROUND_DEADLINE_MAX_S)] = 10.0
    images_per_round: Annotated[int, between(2, 10**9)] | None = None
    compress: bool = False

    def __post_init__(self) -> None:
        check_min_replies(self.min_replies, self.learners or limits.NODES_MAX)


class RolloutSettings(SettingsTable, frozen=True):
    # By default, every node.
    nodes: tuple[str, ...] = ()
    # On each node's own images, so that the nodes keep different models. With 0, all get the same one.
    fine_tune_epochs: Annotated[int, between(0, 1000)] = 1
    quantize: bool = True
    # By default, a quarter of training.learning_rate.
    fine_tune_learning_rate: Annotated[float, between(1e-9, 10)] | None = None


class TrainingJob(SettingsTable, frozen=True):
    name: str
    scheme: Scheme = "fl"
    listen: str = DEFAULT_COORDINATOR
    # Labelled images that no learner trains on.
    held_out: Path | None = None
    seed: Annotated[int, between(0, 2**32 - 1)] = 0
    model: ModelSettings = ModelSettings()
    training: TrainingConfig = TrainingConfig()
    rounds: RoundSettings = RoundSettings()
    aggregation: Aggregation = Aggregation()
    power: PowerSettings = PowerSettings()
    rollout: RolloutSettings | None = None

    def __post_init__(self) -> None:
        # It names a folder.
        if not re.fullmatch(r"\w[\w .-]{0,62}", self.name) or self.name.endswith(".json"):
            raise SettingsError(f"name is up to 63 letters, digits, spaces and . _ -, not {self.name!r}.")
        checked_address("listen", self.listen)
        if self.rollout and self.held_out is None:
            raise SettingsError("rollout needs held_out: labelled images on which to judge the new models.")


def read_job(path: Path) -> TrainingJob:
    return build(
        TrainingJob, {"name": re.sub(r"\W+", "-", path.stem).strip("-")[:63], **read_toml(path)}, path
    )


def lesson_for(training: TrainingConfig, aggregation: Aggregation) -> TrainingConfig:
    """FedProx is FedAvg on the server: the difference is in what the learners minimize."""
    if aggregation.method == "fedprox" and not training.proximal_mu:
        return replace(training, proximal_mu=_FEDPROX_MU)
    return training
