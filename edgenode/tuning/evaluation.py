"""Everything that `edgenode evaluate` reports, worked out from stored outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgenode.tuning import curves
from edgenode.tuning.bench import Bench
from edgenode.tuning.curves import Curves
from edgenode.tuning.table import FITTED, Row, Table, fitted_policy


@dataclass(frozen=True)
class Recall:
    label: str
    examples: int
    ensemble: float
    # Of the fitted cascade, averaged over the origins.
    cascade: float


@dataclass(frozen=True)
class Evaluation:
    images: int
    # The one in force; None if the fitted rows come from halves of this data set.
    calibration: str | None
    rows: tuple[Row, ...]
    # The fitted cascade from each origin, named after it.
    origins: tuple[Row, ...]
    # The class that the fitted cascade costs most comes first.
    recall: tuple[Recall, ...]
    accuracy_by_nodes: Curves
    latency_by_link: Curves
    latency_by_uplink: Curves
    notes: tuple[str, ...]

    def row(self, mode: str, name: str) -> Row:
        return next(row for row in self.rows if (row.mode, row.name) == (mode, name))

    @property
    def headline(self) -> str:
        fitted, plain = self.row("cascade", FITTED), self.row("ensemble", "mean")
        return (
            f"The fitted cascade scores {fitted.accuracy:.2%} against the plain ensemble's "
            f"{plain.accuracy:.2%}, with {fitted.compute:.2f} of its compute, in {fitted.stages:.2f} stages."
        )


def judge(
    bench: Bench, origins: Sequence[int], notes: Sequence[str], on_progress: Callable[[int, int], None]
) -> Evaluation:
    table, outputs = Table(bench, origins), bench.outputs
    rows: list[Row] = []
    sections = table.sections()
    for done, section in enumerate(sections):
        on_progress(done, len(sections) + 1)
        rows += section()
    on_progress(len(sections), len(sections) + 1)
    if sampled := [row.images for row in rows if row.images < outputs.image_count]:
        notes = [*notes, f"The consensus rows use {sampled[0]:,} of the images: compare them by their gain."]
    return Evaluation(
        images=outputs.image_count,
        calibration=bench.parts[0].calibration.summary if len(bench.parts) == 1 else None,
        rows=tuple(rows),
        origins=tuple(table.cascade(outputs.names[origin], fitted_policy, [origin]) for origin in origins),
        recall=_recall(bench, origins),
        accuracy_by_nodes=curves.accuracy_by_nodes(bench),
        latency_by_link=curves.latency_by_link(bench, rows, shared_uplink=False),
        latency_by_uplink=curves.latency_by_link(bench, rows, shared_uplink=True),
        notes=tuple(notes),
    )


def _recall(bench: Bench, origins: Sequence[int]) -> tuple[Recall, ...]:
    labels, classes = bench.labels, bench.outputs.classes
    by_cascade = np.mean([bench.replay(fitted_policy, origin).labels == labels for origin in origins], axis=0)
    examples = np.bincount(labels)
    ensemble, cascade = (
        np.bincount(labels, right) / np.maximum(examples, 1)
        for right in (bench.outputs.ensemble_labels == labels, by_cascade)
    )
    return tuple(
        Recall(classes[label], int(examples[label]), float(ensemble[label]), float(cascade[label]))
        for label in np.argsort(cascade - ensemble, kind="stable")
        if examples[label]
    )


COLUMNS = ("Accuracy", "Gain", "Compute", "Models", "Stages", "Latency ms", "Bytes")


def cells(row: Row) -> tuple[str, ...]:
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
