"""`edgenode evaluate`: run the models over the data once, then replay every mode and rule on their answers."""

from functools import partial
from pathlib import Path

from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import UsageError
from edgenode.fusion.calibration import Calibration
from edgenode.fusion.fitting.outputs import Outputs
from edgenode.images.augment import DEFAULT_POLICIES
from edgenode.images.dataset import open_dataset
from edgenode.progress import Progress, silent
from edgenode.tuning import evaluation, installed
from edgenode.tuning.bench import Bench
from edgenode.tuning.collect import Collector
from edgenode.tuning.evaluation import Evaluation

_BY_HALVES = (
    "so the fitted rows show what calibrating would give: each half of these images is judged by a fit to "
    "the other half. Run `edgenode calibrate` on other images to put one in force."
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
    bench = Bench(outputs, calibration, collected.augmented, views)
    return evaluation.judge(bench, origins, notes, partial(progress, "Replaying every mode"))


def _fits(calibration: Calibration, outputs: Outputs) -> bool:
    fitted, running = ([(node.name, node.model) for node in each.nodes] for each in (calibration, outputs))
    return fitted == running and calibration.classes == outputs.classes
