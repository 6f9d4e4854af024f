"""`edgenode model`: making and examining model files."""

from pathlib import Path
from typing import Annotated, Any

import typer

from edgenode.cli.common import AsJson, console, new_table, print_json, progress_bar

app = typer.Typer(
    help="Import, train, quantize and deploy models.",
    epilog="Example: edgenode model import timm/resnet18.a1_in1k --out resnet18.onnx",
    no_args_is_help=True,
)

ModelFile = Annotated[Path, typer.Argument(metavar="F.onnx", help="An edgenode model.", show_default=False)]
OutFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="The model file to write.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the file at --out if there is one.")]
_DATA_HELP = "A folder of class folders, an .npz file, or a CSV of paths and labels."
_LABELS_SHOWN = 12


@app.command(
    "import",
    epilog="Example: edgenode model import net.onnx --out pets.onnx --labels labels.txt --preset imagenet",
)
def import_(
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="An ONNX file, or a hub name such as timm/resnet18.a1_in1k."),
    ],
    out: OutFile,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The class names, one a line, in the outputs' order.")
    ] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help="Of pixels scaled to 0..1.")] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="Of pixels scaled to 0..1.")] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A known mean and std: imagenet, clip, inception, caffe, unit or raw."
        ),
    ] = None,
    size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The input's side, if the model leaves it open.")
    ] = None,
    resize: Annotated[
        str | None,
        typer.Option(
            metavar="stretch|crop",
            help="stretch keeps the whole frame, and is the default for a file. A hub model keeps its own.",
        ),
    ] = None,
    bgr: Annotated[
        bool, typer.Option("--bgr", help="The model takes blue first, as OpenCV gives it.")
    ] = False,
    check: Annotated[Path | None, typer.Option(metavar="DATA", help=f"Print accuracy. {_DATA_HELP}")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Make one self-contained model file, with its labels and preprocessing inside."""
    from edgenode.images.dataset import open_dataset
    from edgenode.models.inspection import describe, score
    from edgenode.models.normalization import parse_normalization
    from edgenode.models.sources import import_model

    normalization = parse_normalization(mean, std, preset)
    dataset = open_dataset(check) if check else None
    import_model(
        source,
        out,
        labels_file=labels,
        normalization=normalization,
        size=size,
        resize=resize,
        bgr=bgr,
        overwrite=force,
    )
    facts = describe(out)
    if dataset:
        with progress_bar() as progress:
            result = score(out, dataset, progress)
        facts |= {"accuracy": result.accuracy, "images": result.images}
    _show(facts, as_json)


@app.command(epilog="Example: edgenode model info pets.onnx")
def info(file: ModelFile, as_json: AsJson = False) -> None:
    """Run a model's self-test, and show its labels, preprocessing and cost."""
    from edgenode.models.inspection import describe

    _show(describe(file), as_json)


def _show(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(facts)
        return
    labels = facts["labels"]
    more = ", ..." if len(labels) > _LABELS_SHOWN else ""
    crop = f" to {facts['crop_fraction']:.1%}" if facts["crop_fraction"] < 1 else ""
    table = new_table("Model", facts["name"])
    table.add_row("File", f"{facts['file']}, {_size(facts['bytes'])}")
    table.add_row("SHA-256", facts["digest"])
    table.add_row("Classes", f"{len(labels):,}: {', '.join(labels[:_LABELS_SHOWN])}{more}")
    table.add_row(
        "Input", f"{facts['width']} x {facts['height']}, {facts['resize']}{crop}, {facts['interpolation']}"
    )
    table.add_row("Cost", f"{facts['macs']:,} multiply-accumulates an image")
    table.add_row("Self-test", f"passed on {facts['provider']}")
    for key, value in facts["notes"].items():
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        table.add_row(key.replace("_", " ").capitalize(), text)
    if "accuracy" in facts:
        table.add_row("Accuracy", f"{facts['accuracy']:.2%} on {facts['images']:,} images", style="bold")
    console.print(table)


def _size(byte_count: int) -> str:
    return f"{byte_count / 1e6:.1f} MB" if byte_count >= 1e6 else f"{byte_count / 1e3:.0f} kB"
