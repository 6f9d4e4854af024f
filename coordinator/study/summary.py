"""A study's figures, and the scheme that they favour."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from coordinator.costs import STAKEHOLDERS
from coordinator.study.scenario import GoalSettings

COLUMNS = ("Scheme", "Accuracy", "At 200 s", "Time", "Traffic", "Energy", "On devices", "Dropouts")
# The moment at which the paper compares speeds of convergence.
_EARLY_S = 200.0


@dataclass(frozen=True)
class CurvePoint:
    """Where a run stands at the end of a round. Traffic is that so far, as a share of the data set's size."""

    seconds: float
    accuracy: float
    traffic: float


@dataclass
class SchemeRun:
    """The figures of one scheme from one start hour, added up as its rounds are run."""

    points: list[CurvePoint] = field(default_factory=list)
    energy_j: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAKEHOLDERS, 0.0))
    partitions_learned: int = 0
    handovers: int = 0
    dropouts: int = 0


@dataclass(frozen=True)
class SchemeResult:
    """One scheme's figures, as means over its runs."""

    scheme: str
    accuracy: float
    accuracy_at_200_s: float
    seconds: float
    traffic: float
    energy_j: dict[str, float]
    rounds: float
    partitions_learned: float
    handovers: float
    dropouts: float
    runs: Sequence[SchemeRun]

    @property
    def total_energy_j(self) -> float:
        return sum(self.energy_j.values())


@dataclass(frozen=True)
class StudyResult:
    """All that a study found, as `study --json` prints it."""

    name: str
    # The paper's r: a partition's size over the model's.
    data_to_model_ratio: float
    schemes: list[SchemeResult]
    recommended: str
    advice: str
    notes: list[str]


def kilojoules(joules: float) -> str:
    return f"{joules / 1000:,.1f} kJ"


_GOALS: dict[str, tuple[str, Callable[[SchemeResult], float], Callable[[float], str]]] = {
    "energy": ("energy", lambda each: each.total_energy_j, kilojoules),
    "device-energy": ("energy on devices", lambda each: each.energy_j["devices"], kilojoules),
    "traffic": ("traffic", lambda each: each.traffic, "{:.0%} of the data's size".format),
    "time": ("time", lambda each: each.seconds, "{:,.0f} s".format),
}


def advise(results: Sequence[SchemeResult], goal: GoalSettings) -> tuple[str, str]:
    """The scheme that suits the goal, and why."""
    best = max(results, key=lambda each: each.accuracy)
    if not goal.images_may_leave:
        federated = next(each for each in results if each.scheme == "fl")
        price = 100 * (best.accuracy - federated.accuracy)
        cost = f" That costs {price:.1f} points of accuracy against {best.scheme.upper()}." if price else ""
        return "fl", f"FL suits this scenario, because images may not leave the devices.{cost}"
    wording, measure, show = _GOALS[goal.minimize]
    least_accuracy = best.accuracy - goal.tolerance / 100
    close = sorted((each for each in results if each.accuracy >= least_accuracy), key=measure)
    opening = f"{close[0].scheme.upper()} suits this scenario:"
    near = f"within {goal.tolerance:g} {'point' if goal.tolerance == 1 else 'points'} of"
    if len(close) == 1:
        return best.scheme, f"{opening} no other scheme comes {near} its accuracy, {best.accuracy:.1%}."
    others = ", ".join(f"{show(measure(each))} for {each.scheme.upper()}" for each in close[1:])
    return close[0].scheme, (
        f"{opening} of the schemes {near} the best accuracy, it needs the least {wording}, "
        f"{show(measure(close[0]))} against {others}."
    )


def cells(result: SchemeResult) -> tuple[str, ...]:
    return (
        result.scheme.upper(),
        f"{result.accuracy:.1%}",
        f"{result.accuracy_at_200_s:.1%}",
        f"{result.seconds:,.0f} s",
        f"{result.traffic:.0%}",
        kilojoules(result.total_energy_j),
        kilojoules(result.energy_j["devices"]),
        f"{result.dropouts:,.0f}",
    )


def mean_of(scheme: str, runs: Sequence[SchemeRun]) -> SchemeResult:
    early = [[point for point in run.points if point.seconds <= _EARLY_S][-1] for run in runs]
    return SchemeResult(
        scheme=scheme,
        accuracy=fmean(run.points[-1].accuracy for run in runs),
        accuracy_at_200_s=fmean(point.accuracy for point in early),
        seconds=fmean(run.points[-1].seconds for run in runs),
        traffic=fmean(run.points[-1].traffic for run in runs),
        energy_j={name: fmean(run.energy_j[name] for run in runs) for name in STAKEHOLDERS},
        rounds=fmean(len(run.points) - 1 for run in runs),
        partitions_learned=fmean(run.partitions_learned for run in runs),
        handovers=fmean(run.handovers for run in runs),
        dropouts=fmean(run.dropouts for run in runs),
        runs=runs,
    )
