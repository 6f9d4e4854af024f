"""A scenario file. The defaults are the paper's figures, and docs/placement-study.md lists those that are not."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from coordinator.aggregation import Aggregation
from coordinator.costs import Power
from coordinator.job import ModelChoice, Scheme
from edgenode import limits
from edgenode.errors import SettingsError
from edgenode.learning.recipe import Lesson
from edgenode.learning.settings import check_range
from edgenode.toml_settings import build, read_toml


def _check_positive(settings: object, *keys: str) -> None:
    for key in keys:
        check_range(key, getattr(settings, key), 1e-6, 1e12)


@dataclass(frozen=True)
class Data:
    # What is really trained on and scored on. By default, a split of the built-in samples.
    train: Path | None = None
    test: Path | None = None
    # The share of each partition's images that is really trained on.
    subsample: float = 0.02
    # Bytes, time and energy are charged at these sizes, whatever is trained on.
    gigabytes: float = 13.0
    images: int = 5_310_000
    model_megabytes: float = 6.1
    partitions: int = 1000

    def __post_init__(self) -> None:
        _check_positive(self, "gigabytes", "model_megabytes")
        check_range("subsample", self.subsample, 1e-9, 1)
        check_range("partitions", self.partitions, 1, limits.STUDY_MAX_PARTITIONS)
        check_range("images", self.images, self.partitions, 1e12)
        if (self.train is None) != (self.test is None):
            raise SettingsError("train and test go together: give both, or neither.")

    @property
    def partition_bytes(self) -> float:
        return self.gigabytes * 1e9 / self.partitions

    @property
    def partition_images(self) -> float:
        return self.images / self.partitions

    @property
    def trained_images(self) -> int:
        """Of each partition."""
        return max(2, round(self.partition_images * self.subsample))

    @property
    def model_bytes(self) -> float:
        return self.model_megabytes * 1e6


@dataclass(frozen=True)
class Mobility:
    trace: Path | None = None
    # For a trace whose dates could be read either way, such as 01/02/2024.
    day_first: bool | None = None
    # Where in the trace each run starts. The figures are means over the runs.
    start_hours: tuple[float, ...] = (0.0,)
    # A device that is unheard of for no longer than this has been handed over, not lost.
    handover_gap_s: float = 1.0
    # With no trace: this many devices that never move or leave, spread evenly over the cells.
    devices: int = 200
    cells: int = 100

    def __post_init__(self) -> None:
        check_range("handover_gap_s", self.handover_gap_s, 0, 86_400)
        check_range("devices", self.devices, 1, limits.STUDY_MAX_PARTITIONS)
        check_range("cells", self.cells, 1, limits.STUDY_MAX_PARTITIONS)
        if not 1 <= len(self.start_hours) <= limits.STUDY_MAX_WINDOWS or not all(
            0 <= hour <= 1e6 for hour in self.start_hours
        ):
            raise SettingsError(
                f"start_hours holds 1 to {limits.STUDY_MAX_WINDOWS} hours, counted from the trace's start."
            )


@dataclass(frozen=True)
class Selection:
    learners: int = 50
    min_replies: int = 1
    # By default, a round waits for its slowest device.
    deadline_s: float | None = None
    time_limit_s: float = 7200.0
    # The wait when nobody is online.
    idle_s: float = 60.0

    def __post_init__(self) -> None:
        check_range("learners", self.learners, 1, limits.STUDY_MAX_PARTITIONS)
        check_range("min_replies", self.min_replies, 1, self.learners)
        check_range("idle_s", self.idle_s, 1, 86_400)
        check_range("time_limit_s", self.time_limit_s, 1, 366 * 86_400)
        _check_positive(self, "deadline_s")


@dataclass(frozen=True)
class Links:
    """Rates are in megabytes a second."""

    cell_up: float = 5.9
    cell_down: float = 7.73
    min_up: float = 0.24
    min_down: float = 0.22
    # The standard deviation of a device's rate, as a share of its mean.
    spread: float = 0.2
    # Whom a device shares the cell's rate with: those online in its cell, or all who are online.
    shared_by: Literal["cell", "network"] = "cell"
    metro: float = 1250.0
    backbone: float = 1250.0
    regional_edges: int = 3

    def __post_init__(self) -> None:
        _check_positive(
            self, "cell_up", "cell_down", "min_up", "min_down", "metro", "backbone", "regional_edges"
        )
        check_range("spread", self.spread, 0, 10)


@dataclass(frozen=True)
class Capacity:
    device_images_per_s: float = 125.0
    edge_images_per_s: float = 6000.0
    cloud_images_per_s: float = 40_000.0
    cloud_updates_per_s: float = 10.0

    def __post_init__(self) -> None:
        _check_positive(self, *vars(self))


@dataclass(frozen=True)
class Goal:
    # Of the schemes within `tolerance` points of the best accuracy, the one with the least of this is advised.
    minimize: Literal["energy", "device-energy", "traffic", "time"] = "energy"
    tolerance: float = 1.0
    images_may_leave: bool = True

    def __post_init__(self) -> None:
        check_range("tolerance", self.tolerance, 0, 100)


@dataclass(frozen=True)
class Scenario:
    name: str
    schemes: tuple[Scheme, ...] = get_args(Scheme)
    seed: int = 0
    data: Data = field(default_factory=Data)
    mobility: Mobility = field(default_factory=Mobility)
    rounds: Selection = field(default_factory=Selection)
    network: Links = field(default_factory=Links)
    capacity: Capacity = field(default_factory=Capacity)
    power: Power = field(default_factory=Power)
    model: ModelChoice = field(default_factory=ModelChoice)
    training: Lesson = field(default_factory=Lesson)
    aggregation: Aggregation = field(default_factory=Aggregation)
    goal: Goal = field(default_factory=Goal)

    def __post_init__(self) -> None:
        check_range("seed", self.seed, 0, 2**32 - 1)
        if not self.schemes or len(set(self.schemes)) < len(self.schemes):
            raise SettingsError("schemes names at least one of fl, ael, rel and cl, and none twice.")
        if not self.goal.images_may_leave and "fl" not in self.schemes:
            raise SettingsError("goal.images_may_leave is false, which only fl allows: add it to schemes.")


_PAPERS_OWN = {"model": {"architecture": "mlp"}, "training": {"optimizer": "sgd", "learning_rate": 0.1}}


def read_scenario(path: Path) -> Scenario:
    table = {"name": path.stem, **read_toml(path)}
    for key, defaults in _PAPERS_OWN.items():
        if isinstance(table.setdefault(key, {}), dict):
            table[key] = defaults | table[key]
    return build(Scenario, table, path)
