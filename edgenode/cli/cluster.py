"""`up`, `down` and `status`."""

import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from edgenode.cli.common import AsJson, Directory, console, messages, new_table, print_json

if TYPE_CHECKING:
    from edgenode.client.status import ClusterStatus


def up(
    models: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[MODEL]...", help="Model files, or a folder of them. By default, the built-in seven."
        ),
    ] = None,
    directory: Directory = None,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Return once ready, and leave the nodes running.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Start a cluster on this machine, one process for each model. Run again, it restarts dead nodes.

    Example: edgenode up a.onnx b.onnx c.onnx --detach
    """
    from edgenode.local.cluster import LocalCluster

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    cluster = LocalCluster(directory)
    with messages.status("Starting the nodes"):
        report = cluster.up(models or ())
    show_status(report, as_json)
    if detach:
        return
    try:
        messages.print("Ready. Ctrl-C stops the nodes.")
        while cluster.pids():
            time.sleep(1)
    except KeyboardInterrupt:
        cluster.down()


def down(directory: Directory = None, as_json: AsJson = False) -> None:
    """Stop the nodes that `up` started. Their keys, models and history stay.

    Example: edgenode down
    """
    from edgenode.local.cluster import LocalCluster

    stopped = LocalCluster(directory).down()
    if as_json:
        print_json({"stopped": stopped})
    else:
        console.print(f"Stopped {', '.join(stopped)}." if stopped else "No node was running.")


def status(directory: Directory = None, as_json: AsJson = False) -> None:
    """Show each node, and what the cluster can survive.

    Example: edgenode status --json
    """
    from edgenode import Client

    with Client(directory) as client:
        show_status(client.status(), as_json)


def show_status(report: "ClusterStatus", as_json: bool) -> None:
    if as_json:
        print_json(report.to_json())
        return
    table = new_table("node", "state", "address", "model", "runs on")
    for node in report.nodes:
        state = Text("up", "green") if node.up else Text("down", "red")
        table.add_row(node.name, state, node.address, node.model, node.provider)
    console.print(table)
    up_count = sum(node.up for node in report.nodes)
    console.print(
        f"{up_count} of {len(report.nodes)} nodes are up, with {report.distinct_models} distinct models."
    )
    for summary in dict.fromkeys(node.calibration for node in report.nodes if node.calibration):
        console.print(f"Calibrated on {summary}.")
    if stale := [node.name for node in report.nodes if node.stale]:
        console.print(
            f"The calibration is not used for {', '.join(stale)}, whose model has changed: run `edgenode calibrate`.",
            style="yellow",
        )
    for node in report.nodes:
        for problem in node.problems if node.up else ():
            console.print(f"{node.name}: {problem}", style="yellow")
