"""`up`, `down` and `status`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from edgenode.cli.common import (
    AsJson,
    Directory,
    console,
    counted,
    messages,
    new_table,
    print_json,
    printable,
    stop_on_signals,
)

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
    metrics_port: Annotated[
        int | None,
        typer.Option(
            metavar="P", min=1, max=65_000, help="Serve metrics on loopback: node-0 on P, node-1 on P+1, ..."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start a cluster on this machine, one process for each model. Run again, it restarts dead nodes.

    Example: edgenode up a.onnx b.onnx c.onnx --detach
    """
    from edgenode.local.cluster import LocalCluster

    stop_on_signals()
    cluster = LocalCluster(directory)
    with messages.status("Starting the nodes"):
        report = cluster.up(models or (), metrics_port=metrics_port)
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
    table = new_table("node", "state", "address", "model", "runs on", "height", "standing")
    for node in report.nodes:
        state = (
            Text("leader" if node.name == report.leader else "up", "green")
            if node.up
            else Text("down", "red")
        )
        height = "" if node.height is None else str(node.height)
        standing = "" if node.standing is None else f"{node.standing:.2f}"
        table.add_row(
            node.name, state, node.address, printable(node.model or ""), node.provider, height, standing
        )
    console.print(table)
    up_count, voting = sum(node.up for node in report.nodes), sum(node.voting for node in report.nodes)
    models = counted(report.distinct_models, "distinct model")
    console.print(f"{up_count} of {counted(len(report.nodes), 'node')} up, with {models}.")
    crashes = counted(report.tolerates_crashes, "crashed node", zero="no")
    liars = counted(report.tolerates, "liar", zero="no")
    tolerance = f"{crashes} or {liars}" if report.tolerates else f"{crashes}, and no liar"
    console.print(f"Consensus needs {counted(report.quorum, 'voter')}. It tolerates {tolerance}.")
    if voting < report.quorum:
        console.print(
            f"Only {voting} can vote now, so the consensus mode will fail until more are back.", style="red"
        )
    for summary in dict.fromkeys(node.calibration for node in report.nodes if node.calibration):
        console.print(f"Calibrated on {summary}.")
    if stale := [node.name for node in report.nodes if node.stale]:
        console.print(
            f"The calibration is stale for {', '.join(stale)} (a new model): run `edgenode calibrate`.",
            style="yellow",
        )
    for node in report.nodes:
        for problem in node.problems if node.up else ():
            console.print(f"{node.name}: {printable(problem)}", style="yellow")
