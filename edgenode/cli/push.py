"""`model push` and `model rollback`."""

from pathlib import Path
from typing import Annotated

import typer

from edgenode.cli.common import AsJson, Directory, console, print_json, progress_bar
from edgenode.errors import UsageError
from edgenode.text import printable

Nodes = Annotated[list[str] | None, typer.Option("--node", metavar="NAME", help="A node. May be repeated.")]
Everywhere = Annotated[bool, typer.Option("--all", help="Every node.")]


def push(
    source: Annotated[
        Path,
        typer.Argument(metavar="F.onnx|FOLDER", help="A model, or a folder with one model for each node."),
    ],
    nodes: Nodes = None,
    everywhere: Everywhere = False,
    replace_classes: Annotated[
        bool,
        typer.Option("--replace-classes", help="Move the whole cluster to the new models' classes at once."),
    ] = False,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Replace models on a running cluster, with no failed request.

    Example: edgenode model push better.onnx --node node-2
    """
    from edgenode.client.admin import Admin

    _check_choice(nodes, everywhere or (source.is_dir() and not nodes))
    with Admin(directory) as admin, progress_bar() as report:
        models = admin.assign_models(source, nodes)
        digests = (
            admin.replace_classes(models, report) if replace_classes else admin.push_models(models, report)
        )
    if as_json:
        print_json(
            {"nodes": [{"name": name, "file": str(models[name]), "sha256": digests[name]} for name in models]}
        )
        return
    for name, path in models.items():
        console.print(f"{name} now serves {printable(path.name)}.")


def rollback(
    nodes: Nodes = None, everywhere: Everywhere = False, directory: Directory = None, as_json: AsJson = False
) -> None:
    """Go back to the model that a node served before its last push.

    Example: edgenode model rollback --node node-2
    """
    from edgenode.client.admin import Admin

    _check_choice(nodes, everywhere)
    with Admin(directory) as admin:
        digests = admin.roll_back(nodes)
    if as_json:
        print_json({"nodes": [{"name": name, "sha256": digest} for name, digest in digests.items()]})
        return
    for name, digest in digests.items():
        console.print(f"{name} is back on its previous model ({digest[:12]}).")


def _check_choice(nodes: list[str] | None, everywhere: bool) -> None:
    if bool(nodes) == everywhere:
        raise UsageError("Say which nodes: give either --node NAME or --all.")
