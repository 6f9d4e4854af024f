"""`demo`."""

import contextlib
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from edgenode.cli.common import AsJson, console, messages, new_table, print_json, stop_on_signals

if TYPE_CHECKING:
    from edgenode.local.demo import Act


def demo(
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Afterwards, stay up and serve the dashboard.")
    ] = False,
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65535, help="The dashboard's. By default, any.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Run seven real nodes on the built-in models, through every mode, liars and crashes. Then clean up.

    Example: edgenode demo --dashboard
    """
    from edgenode.local.demo import Demo, temporary_cluster

    stop_on_signals()
    with contextlib.ExitStack() as stack:
        with messages.status("Starting seven nodes"):
            cluster = stack.enter_context(temporary_cluster())
        show, acts = Demo(cluster), []
        for act in show.acts():
            acts.append(act)
            if not as_json:
                _print(act)
        if as_json:
            print_json({"acts": [asdict(act) for act in acts]})
        if dashboard:
            from edgenode.web.dashboard.server import serve

            show.recover()
            serve(
                cluster.folder.path,
                port,
                lambda url: messages.print(f"The dashboard is at {url}. Ctrl-C ends it."),
            )
        elif not as_json:
            console.print(
                "Next: `edgenode up --detach` keeps this cluster running, for `edgenode classify IMAGE`."
            )


def _print(act: "Act") -> None:
    console.print(act.story, style="bold")
    if act.resumed_ms is not None:
        console.print(f"The next answer came {act.resumed_ms:.0f} ms after the kill.")
    table = new_table("mode", "accuracy", "models asked", "latency", "answered", "missing")
    for each in act.measurements:
        figures = f"{each.accuracy:.1%}", f"{each.models_asked:.1f}", f"{each.latency_ms:.1f} ms"
        table.add_row(each.mode, *figures, f"{each.answered} of {each.images}", ", ".join(each.missing))
    console.print(table)
