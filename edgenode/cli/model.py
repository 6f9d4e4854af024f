"""`edgenode model`: making and examining model files."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgenode.cli.output import console, file_size, new_table, print_json, progress_bar
from edgenode.cli.parsing import AsJson, argument, interval_option, new_app, option
from edgenode.errors import ModelError, UsageError
from edgenode.models.extras import require_extra
from edgenode.text import listed, printable

if TYPE_CHECKING:
    from edgenode.models.quantization.search import QuantizationReport

app = new_app(
    "Import, train, quantize and deploy models.",
    "edgenode model import timm/resnet18.a1_in1k --out resnet18.onnx",
)

ModelFile = Annotated[Path, argument("F.onnx", "An edgenode model.", show_default=False)]
OutFile = Annotated[Path, option("FILE", "The model file to write.", "--out")]
Force = Annotated[bool, typer.Option("--force", help="Replace the file at --out if there is one.")]
_DATA_HELP = "A folder of class folders, an .npz file, or a CSV of paths and labels."
DatasetArgument = Annotated[Path, argument("DATA", _DATA_HELP, show_default=False)]
_BOXES_HELP = f"{_DATA_HELP} Or a CSV of boxes in cameras' sequences."
DataOrBoxes = Annotated[Path, argument("DATA", _BOXES_HELP, show_default=False)]
TrainingData = Annotated[
    list[Path],
    argument(
        "DATA...",
        f"{_BOXES_HELP} More may follow, such as a folder from `alerts export`.",
        show_default=False,
    ),
]
_LABELS_SHOWN = 12
_HUB_NAME = re.compile(r"(hf[-_]hub:)?(\w[\w.-]*/)?\w[\w.-]*")
_FILE_SUFFIXES = (".onnx", ".ort", ".pt", ".pth", ".safetensors", ".h5", ".keras", ".tflite", ".pb")


@app.command(
    "import",
    epilog="Example: edgenode model import net.onnx --out pets.onnx --labels labels.txt --preset imagenet",
)
def import_(
    source: Annotated[str, argument("SOURCE", "An ONNX file, or a hub name such as timm/resnet18.a1_in1k.")],
    out: OutFile,
    labels: Annotated[
        Path | None, option("FILE", "The class names, one a line, in the outputs' order.")
    ] = None,
    mean: Annotated[str | None, option("R,G,B", "Of pixels scaled to 0..1.")] = None,
    std: Annotated[str | None, option("R,G,B", "Of pixels scaled to 0..1.")] = None,
    preset: Annotated[
        str | None, option("NAME", "A known mean and std: imagenet, clip, inception, caffe, unit or raw.")
    ] = None,
    size: Annotated[int | None, option("N", "The input's side, if the model leaves it open.", min=1)] = None,
    resize: Annotated[
        str | None,
        option(
            "stretch|crop",
            "stretch keeps the whole frame, and is the default for a file. A hub model keeps its own.",
        ),
    ] = None,
    bgr: Annotated[
        bool, typer.Option("--bgr", help="The model takes blue first, as OpenCV gives it.")
    ] = False,
    check: Annotated[Path | None, option("DATA", f"Print accuracy. {_DATA_HELP}")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Make one self-contained model file, with its labels and preprocessing inside."""
    from edgenode.images.dataset import open_dataset
    from edgenode.images.preprocess import RESIZE_MODES
    from edgenode.models.inspection import describe, score
    from edgenode.models.labels import read_labels
    from edgenode.models.normalization import parse_normalization

    normalization = parse_normalization(mean, std, preset)
    dataset = open_dataset(check) if check else None
    names = read_labels(labels) if labels else None
    if resize not in (None, *RESIZE_MODES):
        raise UsageError(f"--resize is {' or '.join(RESIZE_MODES)}, not {resize!r}.")
    if _is_hub_name(source):
        if normalization or bgr:
            raise UsageError(
                "A hub model brings its own normalization: drop --mean, --std, --preset and --bgr."
            )
        require_extra("hub", "Importing from the hub")
        from edgenode.models.hub import import_hub

        import_hub(source, out, labels=names, size=size, resize=resize, overwrite=force)
    elif names is None:
        raise UsageError("An ONNX file does not name its classes: give --labels FILE, with one name a line.")
    else:
        require_extra("onnx", "Importing an ONNX file")
        from edgenode.models.importer import import_onnx

        scaling = asdict(normalization) if normalization else {}
        resize = resize or "stretch"
        import_onnx(
            Path(source), out, labels=names, size=size, resize=resize, bgr=bgr, overwrite=force, **scaling
        )
    facts = describe(out)
    if dataset:
        with progress_bar() as progress:
            facts |= score(out, dataset, progress)
    _show(facts, as_json)


@app.command(epilog="Example: edgenode model info pets.onnx")
def info(file: ModelFile, as_json: AsJson = False) -> None:
    """Run a model's self-test, and show its labels, preprocessing and cost."""
    from edgenode.models.inspection import describe

    _show(describe(file), as_json)


@app.command(epilog="Example: edgenode model quantize pets.onnx --data photos --out pets-int8.onnx")
def quantize(
    file: ModelFile,
    data: Annotated[Path, option("DATA", f"{_DATA_HELP} Labels are optional.", "--data")],
    out: OutFile,
    budget: Annotated[float, option("POINTS", "The accuracy that may be lost.")] = 1.0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Make the fastest int8 version of a model that stays within an accuracy budget."""
    require_extra("onnx", "Quantization")
    from edgenode.images.dataset import open_dataset
    from edgenode.models.quantization.search import quantize_file

    dataset = open_dataset(data, labelled=None)
    with progress_bar() as progress:
        report = quantize_file(file, dataset, out, budget=budget, overwrite=force, progress=progress)
    if as_json:
        print_json({"file": str(out), **asdict(report)})
    else:
        _show_quantization(report, out)


@app.command(epilog="Example: edgenode model train photos --out models --from timm/resnet18.a1_in1k")
def train(
    paths: TrainingData,
    out: Annotated[Path, option("DIR", "The folder for the models.", "--out")],
    count: Annotated[
        int | None, option("N", "How many models. By default 4, or one for each of several names.")
    ] = None,
    recipe: Annotated[
        str,
        option(
            "hoe|hoe2|hee",
            "hoe: each from its own seed. hoe2: one common model, then each on its own sample. "
            "hee: different sizes.",
        ),
    ] = "hoe",
    pretrained: Annotated[
        list[str] | None, option("HUB_NAME", "Fine-tune this hub model. Repeat it for several.", "--from")
    ] = None,
    architecture: Annotated[
        list[str] | None,
        option("NAME", "From scratch: resnet6 (the default), resnet18, cnn or mlp. Repeatable."),
    ] = None,
    width: Annotated[float, option("X", "From scratch: scale the channels by this.")] = 1.0,
    size: Annotated[
        int | None, option("N", "The input's side. By default 128 with --from, else up to 64.")
    ] = None,
    epochs: Annotated[
        int | None, option("N", "By default 3 with --from, else 10, and more on a small set.")
    ] = None,
    learning_rate: Annotated[float | None, option("X", "By default 0.001 with --from, else 0.005.")] = None,
    flip: Annotated[
        bool, typer.Option(help="Mirror images at random. Turn it off for text or arrows.")
    ] = True,
    seed: Annotated[int, option("N", "Another seed gives other models.")] = 0,
    interval: Annotated[
        float | None, interval_option("With boxes: the time between frames. By default 60.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train diverse int8 models, ready for `edgenode up`. Run it again to resume."""
    from edgenode.cli.training import train_on_boxes, train_on_classes
    from edgenode.models.training.data_sets import BoxData, open_training_data
    from edgenode.models.training.options import TrainingOptions

    hub_names, architectures = _names(pretrained), _names(architecture)
    options = TrainingOptions(
        count, recipe, hub_names, architectures, width, size, epochs, learning_rate, flip, seed
    )
    if isinstance(data := open_training_data(paths), BoxData):
        train_on_boxes(data, out, options, interval, as_json)
    elif interval:
        raise UsageError("--interval is for a CSV of boxes, headed file,label,xmin,ymin,xmax,ymax.")
    else:
        train_on_classes(data, out, options, as_json)


def _is_hub_name(source: str) -> bool:
    if Path(source).exists():
        return False
    if _HUB_NAME.fullmatch(source) and Path(source).suffix.lower() not in _FILE_SUFFIXES:
        return True
    raise ModelError(f"{source} does not exist: give an ONNX file, or a name such as timm/resnet18.a1_in1k.")


def _names(values: list[str] | None) -> tuple[str, ...]:
    return tuple(name for value in values or () for name in value.replace(",", " ").split())


def _show_quantization(report: "QuantizationReport", out: Path) -> None:
    trials = new_table("Recipe", "Speed", "Loss, at worst", "")
    for trial in report.trials:
        loss = f"{trial.verdict.worst_loss:.2f} points" if trial.verdict else ""
        fate = "kept" if trial.recipe == report.recipe else "over budget" if trial.verdict else "no faster"
        trials.add_row(trial.recipe, f"{trial.speedup:.2f}x", loss, fate)
    before, after, verdict = report.before, report.after, report.verdict
    table = new_table("", "Float", "int8", "Change")
    if verdict.measured_loss is not None:
        change = f"{0 - verdict.measured_loss:+.2f} points"
        table.add_row("Accuracy", f"{before.accuracy:.2%}", f"{after.accuracy:.2%}", change)
    table.add_row("Estimated accuracy", "", "", f"{0 - verdict.estimated_loss:+.2f} points")
    table.add_row("Same answer", "", f"{verdict.agreement:.1%}", "")
    table.add_row(
        "Size", file_size(before.bytes), file_size(after.bytes), f"{before.bytes / after.bytes:.1f}x smaller"
    )
    speed = f"{before.latency_ms / after.latency_ms:.2f}x the speed"
    table.add_row("Time on one core", f"{before.latency_ms:.3g} ms", f"{after.latency_ms:.3g} ms", speed)
    console.print(trials, table)
    basis = (
        "with their labels" if verdict.accuracy is not None else "which have no labels that the model knows"
    )
    console.print(f"Judged on {verdict.images:,} held-out images, {basis}.\nWrote {out}", soft_wrap=True)


def _show(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(facts)
        return
    crop = f" to {facts['crop_fraction']:.1%}" if facts["crop_fraction"] < 1 else ""
    table = new_table("Model", printable(facts["name"]))
    table.add_row("File", f"{facts['file']}, {file_size(facts['bytes'])}")
    table.add_row("SHA-256", facts["digest"])
    table.add_row("Classes", listed(facts["labels"], _LABELS_SHOWN, printable))
    table.add_row(
        "Input", f"{facts['width']} x {facts['height']}, {facts['resize']}{crop}, {facts['interpolation']}"
    )
    table.add_row("Cost", f"{facts['macs']:,} multiply-accumulates an image")
    table.add_row("Self-test", f"passed on {facts['provider']}")
    for key, value in facts["notes"].items():
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        table.add_row(printable(key.replace("_", " ").capitalize()), printable(text))
    if "accuracy" in facts:
        table.add_row("Accuracy", f"{facts['accuracy']:.2%} on {facts['images']:,} images", style="bold")
    console.print(table)
