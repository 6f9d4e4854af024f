"""The commands that run a cluster on this machine (`up`, `down`, `demo`) or show any one (`status`, `dashboard`)."""

import contextlib
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import filesize
from rich.text import Text

from edgenode.cli.output import console, counted, messages, new_table, print_json, print_outcome
from edgenode.cli.parsing import AsJson, Directory, argument, option, stop_on_signals
from edgenode.text import printable

if TYPE_CHECKING:
    from edgenode.client.status import ClusterStatus
    from edgenode.local.demo import DemoStep

_DASHBOARD_AT = "The dashboard is at {} (Ctrl-C stops it)."


def up(
    models: Annotated[
        list[Path] | None,
        argument("[MODEL]...", "Model files, or a folder of them. By default, the built-in seven."),
    ] = None,
    directory: Directory = None,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Return once ready, and leave the nodes running.")
    ] = False,
    metrics_port: Annotated[
        int | None,
        option("P", "Serve metrics on loopback: node-0 on P, node-1 on P+1, ...", min=1, max=65_000),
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
    print_outcome(
        as_json, {"stopped": stopped}, f"Stopped {', '.join(stopped)}." if stopped else "No node was running."
    )


def status(directory: Directory = None, as_json: AsJson = False) -> None:
    """Show each node, and what the cluster can survive.

    Example: edgenode status --json
    """
    from edgenode import Client

    with Client(directory) as client:
        show_status(client.status(), as_json)


def show_status(report: "ClusterStatus", as_json: bool) -> None:
    from edgenode.client.status import JOINER_DOWN
    from edgenode.cluster.addresses import is_loopback

    if as_json:
        print_json(report.to_json())
        return
    table = new_table("node", "state", "address", "model", "runs on", "height", "standing")
    for node in report.nodes:
        role = "leader" if node.name == report.leader else "up"
        state = Text(role, "green") if node.up else Text("down", "red")
        if node.joining:
            state = Text("joining" if node.up else "joining, down", "yellow")
        height = "" if node.height is None else str(node.height)
        standing = "" if node.standing is None else f"{node.standing:.2f}"
        model = printable(node.model or "")
        address = f"through {node.via}" if node.via else node.address
        table.add_row(node.name, state, address, model, node.provider, height, standing)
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
    elif voting == report.quorum < sum(not node.joining for node in report.nodes):
        console.print(f"Only {voting} can vote now, so no further one can be lost.", style="yellow")
    if not up_count and not all(is_loopback(node.address or "") for node in report.nodes):
        console.print("A node behind NAT also shows as down while no node that it can dial runs.")
    for relay in report.depends_on:
        note = f"The quorum hangs on {relay}, since the others talk through it: let them dial a second node."
        console.print(note, style="yellow")
    if used := [
        f"{node.name} {filesize.decimal(node.traffic_bytes or 0)}" for node in report.nodes if node.up
    ]:
        console.print(f"Traffic this month: {', '.join(used)}.")
    for summary in dict.fromkeys(node.calibration for node in report.nodes if node.calibration):
        console.print(f"Calibrated on {summary}.")
    if stale := [node.name for node in report.nodes if node.stale]:
        note = f"The calibration is stale for {', '.join(stale)} (a new model): run `edgenode calibrate`."
        console.print(note, style="yellow")
    for node in report.nodes:
        if node.joining and not node.up:
            console.print(f"{node.name}: {JOINER_DOWN}", style="yellow")
        for problem in node.problems if node.up else ():
            console.print(f"{node.name}: {printable(problem)}", style="yellow")


def demo(
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Afterwards, stay up and serve the dashboard.")
    ] = False,
    port: Annotated[int, option("P", "The dashboard's. By default, any.", min=0, max=65535)] = 0,
    as_json: AsJson = False,
) -> None:
    """Run seven real nodes on the built-in models, through every mode, liars and crashes. Then clean up.

    Example: edgenode demo --dashboard
    """
    from edgenode.local.cluster import LocalCluster
    from edgenode.local.demo import Demo

    stop_on_signals()
    with contextlib.ExitStack() as stack:
        cluster = LocalCluster(stack.enter_context(tempfile.TemporaryDirectory(prefix="edgenode-demo-")))
        with messages.status("Starting seven nodes"):
            cluster.up()
            stack.callback(cluster.down)
        running = Demo(cluster)
        if as_json:
            print_json({"acts": [asdict(step) for step in running.steps()]})
        else:
            for step in running.steps():
                _print_step(step)
        if dashboard:
            from edgenode.web.dashboard.server import serve

            running.restart()
            serve(cluster.folder.path, port, lambda url: messages.print(_DASHBOARD_AT.format(url)))
        elif not as_json:
            console.print(
                "Next: `edgenode up --detach` keeps this cluster running, for `edgenode classify IMAGE`."
            )


def _print_step(step: "DemoStep") -> None:
    console.print(step.story, style="bold")
    if step.resumed_ms is not None:
        console.print(f"The next answer came {step.resumed_ms:.0f} ms after the kill.")
    table = new_table("mode", "accuracy", "models asked", "latency", "answered", "missing")
    for each in step.measurements:
        figures = f"{each.accuracy:.1%}", f"{each.models_asked:.1f}", f"{each.latency_ms:.1f} ms"
        table.add_row(each.mode, *figures, f"{each.answered} of {each.images}", ", ".join(each.missing))
    console.print(table)


def dashboard(
    port: Annotated[int, option("P", "On 127.0.0.1. With 0, any free one.", min=0, max=65_535)] = 8740,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Serve a live page of the events, cameras, nodes, decisions and training, for a browser on this machine.

    Example: edgenode dashboard --port 8080
    """
    from edgenode.cluster.folder import Folder
    from edgenode.web.dashboard.server import serve

    def announce(url: str) -> None:
        if as_json:
            print_json({"url": url})
            sys.stdout.flush()
        else:
            console.print(_DASHBOARD_AT.format(url), soft_wrap=True)

    serve(Folder(directory).path, port, announce)
