"""`edgenode evaluate`: run the models over the data once, then replay every mode and rule on their answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import UsageError
from edgenode.fusion.calibration import Calibration
from edgenode.fusion.fitting.outputs import Outputs
from edgenode.images.augment import DEFAULT_POLICIES
from edgenode.images.dataset import open_dataset
from edgenode.progress import Progress, silent
from edgenode.tuning import curves, installed
from edgenode.tuning.collect import Collector
from edgenode.tuning.curves import Curves
from edgenode.tuning.held_out import HeldOutSet
from edgenode.tuning.table import FITTED, PLAIN_MEAN, EvaluationTable, TableRow, fitted_policy

_BY_HALVES = (
    "so the fitted rows show what calibrating would give: each half of these images is judged by a fit to "
    "the other half. Run `edgenode calibrate` on other images to put one in force."
)


@dataclass(frozen=True)
class ClassRecall:
    """The share of one class that the plain ensemble finds, and that the fitted cascade finds."""

    label: str
    examples: int
    ensemble: float
    # Of the fitted cascade, averaged over the origins.
    cascade: float


@dataclass(frozen=True)
class Evaluation:
    """All that `edgenode evaluate` reports. Its fields are the keys of `--json`."""

    images: int
    # The one in force; None if the fitted rows come from halves of this data set.
    calibration: str | None
    rows: tuple[TableRow, ...]
    # The fitted cascade from each origin, named after it.
    origins: tuple[TableRow, ...]
    # The class that the fitted cascade costs most comes first.
    recall: tuple[ClassRecall, ...]
    accuracy_by_nodes: Curves
    latency_by_link: Curves
    latency_by_uplink: Curves
    notes: tuple[str, ...]

    def row(self, mode: str, name: str) -> TableRow:
        return next(row for row in self.rows if (row.mode, row.name) == (mode, name))

    @property
    def headline(self) -> str:
        fitted, plain = self.row("cascade", FITTED), self.row("ensemble", PLAIN_MEAN)
        return (
            f"The fitted cascade scores {fitted.accuracy:.2%} against the plain ensemble's "
            f"{plain.accuracy:.2%}, with {fitted.compute:.2f} of its compute, in {fitted.stages:.2f} stages."
        )


def evaluate_outputs(
    held_out: HeldOutSet, origins: Sequence[int], notes: Sequence[str], progress: Progress
) -> Evaluation:
    table, outputs = EvaluationTable(held_out, origins), held_out.outputs
    rows: list[TableRow] = []
    sections = table.sections()
    for done, section in enumerate(sections):
        progress("Replaying every mode", done, len(sections) + 1)
        rows += section()
    progress("Replaying every mode", len(sections), len(sections) + 1)
    if sampled := [row.images for row in rows if row.images < outputs.image_count]:
        notes = [*notes, f"The consensus rows use {sampled[0]:,} of the images: compare them by their gain."]
    return Evaluation(
        images=outputs.image_count,
        calibration=held_out.folds[0].calibration.summary if len(held_out.folds) == 1 else None,
        rows=tuple(rows),
        origins=tuple(
            EvaluationTable(held_out, [at]).cascade(outputs.names[at], fitted_policy) for at in origins
        ),
        recall=_recall(held_out, origins),
        accuracy_by_nodes=curves.accuracy_by_nodes(held_out),
        latency_by_link=curves.latency_by_link(held_out, rows, shared_uplink=False),
        latency_by_uplink=curves.latency_by_link(held_out, rows, shared_uplink=True),
        notes=tuple(notes),
    )


def _recall(held_out: HeldOutSet, origins: Sequence[int]) -> tuple[ClassRecall, ...]:
    labels, classes = held_out.labels, held_out.outputs.classes
    by_cascade = np.mean(
        [held_out.replay(fitted_policy, origin).labels == labels for origin in origins], axis=0
    )
    examples = np.bincount(labels)
    ensemble, cascade = (
        np.bincount(labels, right) / np.maximum(examples, 1)
        for right in (held_out.outputs.ensemble_labels == labels, by_cascade)
    )
    return tuple(
        ClassRecall(classes[label], int(examples[label]), float(ensemble[label]), float(cascade[label]))
        for label in np.argsort(cascade - ensemble, kind="stable")
        if examples[label]
    )


def evaluate(
    directory: Path | None,
    data: Path,
    *,
    node: str | None = None,
    tta: bool = True,
    uplink_kbit_s: float | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """From `node` as the origin, or else averaged over all. It changes nothing in the cluster."""
    dataset = open_dataset(data)
    with Client(directory) as client:
        collector = Collector(client, progress)
        names = [each.name for each in collector.nodes]
        if node not in (None, *names):
            raise UsageError(f"There is no node {node!r}: the nodes are {', '.join(names)}.")
        calibration = installed.find(Folder(directory), collector.statuses)
        unknown = calibration is None and any(status.calibration for status in collector.statuses)
        collected = collector.collect(dataset, tta and not unknown, uplink_kbit_s)
    outputs, notes = collected.outputs, collected.notes
    views = [
        len((calibration.augmentations(each.model) if calibration else ()) or DEFAULT_POLICIES)
        for each in outputs.nodes
    ]
    if unknown:
        notes.append(f"This folder has no copy of a calibration that all nodes share, {_BY_HALVES}")
    elif calibration is None:
        notes.append(f"The cluster is not calibrated, {_BY_HALVES}")
    elif not _fits(calibration, outputs):
        notes.append(f"The models have changed since they were calibrated, {_BY_HALVES}")
        calibration = None
    elif calibration.fingerprint == outputs.fingerprint:
        notes.append(
            "These are the images that it was calibrated on, so the fitted rows flatter it: use others."
        )
    origins = [names.index(node)] if node else range(len(names))
    held_out = HeldOutSet(outputs, calibration, collected.augmented, views)
    return evaluate_outputs(held_out, origins, notes, progress)


def _fits(calibration: Calibration, outputs: Outputs) -> bool:
    fitted, running = ([(node.name, node.model) for node in each.nodes] for each in (calibration, outputs))
    return fitted == running and calibration.classes == outputs.classes
