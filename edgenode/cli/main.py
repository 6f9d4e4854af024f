"""The `edgenode` command. Each command imports what it needs when it runs, so that the rest start quickly."""

import sys

import typer

from edgenode.cli import classify, cluster, consensus, field, model, push
from edgenode.cli.common import messages
from edgenode.errors import EdgenodeError, UsageError

app = typer.Typer(
    help="Small devices that classify images together.",
    epilog="Example: edgenode up --detach && edgenode classify photo.jpg",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    cluster.up,
    cluster.down,
    cluster.status,
    classify.classify,
    consensus.verify,
    consensus.history,
):
    app.command(rich_help_panel="Run")(command)
for command in field.COMMANDS:
    app.command(rich_help_panel="Real devices")(command)
model.app.command()(push.push)
model.app.command()(push.rollback)
app.add_typer(model.app, name="model", rich_help_panel="Models")


def main() -> None:
    try:
        app()
    except (EdgenodeError, OSError) as error:
        messages.print(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
