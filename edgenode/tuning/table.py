"""The evaluation's table: what each node, mode and rule scores and costs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from edgenode.consensus import liars_tolerated
from edgenode.fusion import combine
from edgenode.fusion.calibration import Calibration
from edgenode.fusion.cascade import DEFAULT_PARALLEL, DEFAULT_THRESHOLD, CascadePolicy, ParallelCascade
from edgenode.fusion.combine import Probabilities
from edgenode.fusion.decision_rules import CLASSIFICATION_RULES
from edgenode.fusion.fitting import thresholds
from edgenode.fusion.fitting.outputs import Labels, Outputs
from edgenode.fusion.imsp import IMSP_RULES
from edgenode.fusion.plan import FittedCascade
from edgenode.fusion.weights import weighted_mean
from edgenode.tuning import liars
from edgenode.tuning.held_out import HeldOutSet, PolicyFactory

FITTED = "fitted"
PLAIN_MEAN = next(name for name, rule in combine.ENSEMBLE_RULES.items() if rule is combine.mean)
TTA_ALONE = "TTA, mean of the nodes"
# The consensus rules run one image at a time in integers, so they see images x voters x voters up to this.
_CONSENSUS_MAX_VOTE_PAIRS = 512_000
# After the votes, a decision takes three one-way messages.
_AGREEMENT_ROUND_TRIPS = 1.5


@dataclass(frozen=True)
class TableRow:
    """The accuracy and the cost of one node, mode or rule, as means over the images and the origins."""

    mode: str
    name: str
    accuracy: float
    # In points, against the plain mean of all nodes on the same images.
    gain: float
    # As a share of the whole ensemble's.
    compute: float
    models: float
    stages: float
    latency_ms: float
    # Of the image, sent to peers.
    bytes: float
    images: int
    # For the paper's cascade from one origin, or from several that share it.
    threshold: float | None = None


COLUMNS = ("Accuracy", "Gain", "Compute", "Models", "Stages", "Latency ms", "Bytes")


def cells(row: TableRow) -> tuple[str, ...]:
    """A row's figures under `COLUMNS`, as the terminal and the page both show them."""
    return (
        f"{row.accuracy:.2%}",
        f"{row.gain:+.2f}",
        f"{row.compute:.3f}",
        f"{row.models:.2f}",
        f"{row.stages:.2f}",
        f"{row.latency_ms:,.1f}",
        f"{row.bytes:,.0f}",
    )


@dataclass(frozen=True)
class _WeightedCascade(ParallelCascade):
    """The paper's first combination (section V-D): its cascade, fusing with weights."""

    weights: Mapping[str, float] = field(default_factory=dict)

    def fuse(self, nodes: Sequence[str], answers: Probabilities) -> Probabilities:
        return weighted_mean(np.array([self.weights[name] for name in nodes], np.float32), answers)


def fitted_policy(calibration: Calibration, origin: str) -> CascadePolicy:
    return FittedCascade(calibration.plans[origin], calibration.classes)


def papers_policy(parallel: int, calibration: Calibration, origin: str) -> CascadePolicy:
    return ParallelCascade(parallel, calibration.thresholds[origin][parallel])


def _weighted_policy(calibration: Calibration, origin: str) -> CascadePolicy:
    names = [node.name for node in calibration.nodes]
    weights = dict(zip(names, calibration.weightings["accuracy"].values.tolist(), strict=True))
    return _WeightedCascade(1, calibration.thresholds[origin][1], weights=weights)


class EvaluationTable:
    """Works out a `TableRow` for each node, mode and rule, by replaying it on held-out outputs."""

    def __init__(self, held_out: HeldOutSet, origins: Sequence[int]) -> None:
        self._held_out, self._outputs, self._origins = held_out, held_out.outputs, origins
        self._plain = held_out.outputs.ensemble_labels == held_out.labels

    def sections(self) -> list[Callable[[], Iterator[TableRow]]]:
        return [self._nodes, self._ensembles, self._cascades, self._augmented, self._imsp, self._consensus]

    def cascade(self, name: str, policy_of: PolicyFactory) -> TableRow:
        replays = [self._held_out.replay(policy_of, origin) for origin in self._origins]

        def mean(column: str) -> float:
            return float(np.mean([getattr(replayed, column) for replayed in replays]))

        return replace(
            self._all_nodes("cascade", name, np.array([replayed.labels for replayed in replays])),
            compute=mean("compute"),
            models=mean("node_counts"),
            stages=mean("stage_counts"),
            latency_ms=1000 * mean("seconds"),
            bytes=(mean("node_counts") - 1) * self._outputs.image_bytes,
        )

    def _all_nodes(
        self, mode: str, name: str, labels: Labels, images: Labels | slice = slice(None)
    ) -> TableRow:
        """The row of a rule that asks all nodes at once. `labels` may have a row for each origin."""
        outputs, accuracy = self._outputs, float(np.mean(labels == self._held_out.labels[images]))
        return TableRow(
            mode=mode,
            name=name,
            accuracy=accuracy,
            gain=100 * (accuracy - float(self._plain[images].mean())),
            compute=1.0,
            models=float(len(outputs.nodes)),
            stages=1.0,
            latency_ms=self._ensemble_ms(outputs),
            bytes=(len(outputs.nodes) - 1) * outputs.image_bytes,
            images=labels.shape[-1],
        )

    def _one_node(self, name: str, labels: Labels, compute: float, seconds: float) -> TableRow:
        row = self._all_nodes("local", name, labels)
        return replace(row, compute=float(compute), models=1.0, latency_ms=1000 * float(seconds), bytes=0.0)

    def _nodes(self) -> Iterator[TableRow]:
        outputs = self._outputs
        for node, labels, share in zip(outputs.nodes, outputs.votes, outputs.compute_shares, strict=True):
            yield self._one_node(node.name, labels, share, node.seconds_per_image)

    def _ensembles(self) -> Iterator[TableRow]:
        for name, rule in combine.ENSEMBLE_RULES.items():
            yield self._all_nodes("ensemble", name, self._fused(rule, 0))
        for name in self._held_out.folds[0].calibration.weightings:
            yield self._all_nodes("ensemble", f"{name} weights", self._held_out.weighted(name))

    def _cascades(self) -> Iterator[TableRow]:
        uncalibrated = f"m={DEFAULT_PARALLEL}, threshold {DEFAULT_THRESHOLD}"
        row = self.cascade(uncalibrated, lambda calibration, origin: ParallelCascade())
        yield replace(row, threshold=DEFAULT_THRESHOLD)
        for parallel in thresholds.PARALLELS:
            row = self.cascade(f"m={parallel}", partial(papers_policy, parallel))
            used = {
                fold.calibration.thresholds[self._outputs.names[origin]][parallel]
                for fold in self._held_out.folds
                for origin in self._origins
            }
            yield replace(row, threshold=used.pop() if len(used) == 1 else None)
        yield self.cascade("m=1 + accuracy weights", _weighted_policy)
        yield self.cascade(FITTED, fitted_policy)

    def _augmented(self) -> Iterator[TableRow]:
        held_out, outputs = self._held_out, self._outputs
        if held_out.augmented is None:
            return
        seconds = held_out.views * [node.seconds_per_image for node in outputs.nodes]
        work = held_out.views * outputs.compute_shares
        yield self._one_node(TTA_ALONE, held_out.augmented.votes, work.mean(), seconds.mean())
        slowed = (replace(node, seconds_per_image=seconds[row]) for row, node in enumerate(outputs.nodes))
        latency_ms = self._ensemble_ms(replace(outputs, nodes=tuple(slowed)))
        for name, labels in (
            ("TTA", held_out.augmented.ensemble_labels),
            ("TTA + accuracy weights", held_out.weighted("accuracy", tta=True)),
        ):
            row = self._all_nodes("ensemble", name, labels)
            yield replace(row, compute=float(work.sum()), latency_ms=latency_ms)

    def _imsp(self) -> Iterator[TableRow]:
        for name, rule in IMSP_RULES.items():
            labels = np.array([self._fused(rule, origin) for origin in self._origins])
            yield self._all_nodes("imsp", name, labels)

    def _consensus(self) -> Iterator[TableRow]:
        outputs, voters = self._outputs, len(self._outputs.nodes)
        # Shuffled, because standing builds up over time and a data set often comes sorted by class.
        shuffled = np.random.default_rng(0).permutation(outputs.image_count)
        images = shuffled[: _CONSENSUS_MAX_VOTE_PAIRS // voters**2]
        answers = outputs.answers[:, images]
        round_trips_s = [seconds for node in outputs.nodes for seconds in node.round_trips_s.values()]
        agreement_ms = 1000 * _AGREEMENT_ROUND_TRIPS * float(np.median(round_trips_s or [0.0]))
        for count in range(liars_tolerated(voters) + 1):
            votes = liars.votes_with_liars(answers, liars.spread_liars(voters, count))
            for rule in CLASSIFICATION_RULES:
                name = f"{rule}, {count} {'liar' if count == 1 else 'liars'}"
                row = self._all_nodes("consensus", name, liars.decide(rule, votes), images)
                yield replace(row, latency_ms=row.latency_ms + agreement_ms)

    def _ensemble_ms(self, outputs: Outputs) -> float:
        return 1000 * float(np.mean([outputs.ensemble_seconds(origin) for origin in self._origins]))

    def _fused(self, rule: combine.FusionRule, origin: int) -> Labels:
        order = [origin, *(row for row in range(len(self._outputs.nodes)) if row != origin)]
        return self._outputs.predict(rule, order)
