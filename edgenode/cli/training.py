"""`edgenode model train` on each kind of data, and what it prints."""

import shlex
from dataclasses import asdict
from pathlib import Path

from edgenode.cli.output import console, file_size, new_table, print_json, progress_bar
from edgenode.images.dataset import open_dataset
from edgenode.models.extras import require_extra
from edgenode.models.training.options import TrainingOptions
from edgenode.scene.sequences import read_sequences
from edgenode.text import listed, printable

_LABELS_SHOWN = 12


def train_on_classes(data: Path, out: Path, options: TrainingOptions, as_json: bool) -> None:
    dataset = open_dataset(data)
    require_extra("hub" if options.pretrained else "train", "Training")
    from edgenode.models.training.ensemble import train_ensemble

    with progress_bar() as progress:
        report = train_ensemble(dataset, out, options, progress)
    if as_json:
        print_json(asdict(report))
        return
    table = new_table("Model", "Float", "int8", "Size", "Quantization")
    for model in report.models:
        accuracies = (f"{model.float_accuracy:.2%}", f"{model.accuracy:.2%}")
        table.add_row(
            Path(model.file).name, *accuracies, file_size(model.bytes), model.quantization or "none"
        )
    table.add_row("Together", "", f"{report.ensemble_accuracy:.2%}", style="bold")
    console.print(table)
    console.print(
        f"Classes: {listed(report.classes, _LABELS_SHOWN, printable)}\n"
        f"Trained on {report.training_images:,} images, and scored on {report.held_out_images:,} others.",
        soft_wrap=True,
    )
    _print_next_step(out)


def train_on_boxes(
    data: Path, out: Path, options: TrainingOptions, interval_s: float | None, as_json: bool
) -> None:
    sequences = read_sequences(data)
    require_extra("train", "Training")
    from edgenode.models.training.regions.ensemble import train_from_boxes

    with progress_bar() as progress:
        report = train_from_boxes(sequences, out, options, interval_s, progress)
    if as_json:
        print_json(asdict(report))
        return
    table = new_table("Model", "Size", "Quantization", "Cameras held out")
    for model in report.models:
        cameras = (
            listed(model.held_out_cameras, _LABELS_SHOWN, printable) if model.held_out_cameras else "none"
        )
        table.add_row(Path(model.file).name, file_size(model.bytes), model.quantization or "none", cameras)
    console.print(table)
    table = new_table("Class", "Events found", "Median delay", "False alerts")
    for each in report.held_out:
        delay = "" if each.median_delay_frames is None else f"{each.median_delay_frames:g} frames"
        false = f"{each.false_alerts} in {each.clear_frames:,} clear frames"
        table.add_row(printable(each.label), f"{each.found} of {each.events}", delay, false)
    console.print(table)
    where = (
        "it had not seen" if any(each.held_out_cameras for each in report.models) else "it had learnt from"
    )
    console.print(
        f"Trained on {report.frames:,} frames of {len(report.cameras)} cameras, {report.interval_s:g} s apart.\n"
        f"The figures are each model's alone, on cameras that {where}.\n"
        "The thresholds were chosen on them, so check other cameras with `edgenode evaluate --alert-on`.",
        soft_wrap=True,
    )
    _print_next_step(out)


def _print_next_step(out: Path) -> None:
    console.print(f"Serve them with: edgenode up {shlex.quote(str(out))}/*.onnx", soft_wrap=True)
