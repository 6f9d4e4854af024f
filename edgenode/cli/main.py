"""The `edgenode` command. Each command imports what it needs when it runs, so that the rest start quickly."""

import sys
from collections.abc import Callable

import typer

from edgenode.cli import classify, cluster, consensus, devices, model, push, tuning, watch
from edgenode.cli.common import messages, printable
from edgenode.errors import EdgenodeError, UsageError

_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Run": (
        cluster.demo,
        cluster.up,
        cluster.down,
        cluster.status,
        classify.classify,
        consensus.verify,
        consensus.history,
    ),
    "Tune and judge": (tuning.calibrate, tuning.evaluate),
    "Real devices": (
        devices.init,
        devices.invite,
        devices.join,
        devices.run,
        devices.remove,
        devices.doctor,
    ),
    "Cameras and other programs": (watch.watch, cluster.dashboard, devices.credentials),
}

app = typer.Typer(
    help="Small devices that classify images together.",
    epilog="Example: edgenode up --detach && edgenode classify photo.jpg",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for panel, commands in _PANELS.items():
    for command in commands:
        kind = classify.ClassifyCommand if command is classify.classify else None
        app.command(cls=kind, rich_help_panel=panel)(command)
model.app.command()(push.push)
model.app.command()(push.rollback)
app.add_typer(model.app, name="model", rich_help_panel="Models")


def main() -> None:
    try:
        app(prog_name="edgenode")
    except (EdgenodeError, OSError) as error:
        lines = map(printable, str(error).splitlines())
        messages.print("Error: " + "\n".join(lines), style="red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
