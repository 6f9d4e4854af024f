"""Setting up a command line, and the options that its commands share."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from edgenode import limits
from edgenode.cli.output import messages
from edgenode.errors import EdgenodeError, UsageError
from edgenode.text import printable


def option(metavar: str, help: str, *flags: str, **keywords: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, **keywords)


def argument(metavar: str, help: str, **keywords: Any) -> Any:
    return typer.Argument(metavar=metavar, help=help, **keywords)


Directory = Annotated[
    Path | None,
    option("DIR", "The cluster folder. By default $EDGENODE_DIR, or else a per-user folder.", "--dir"),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def dir_flag(directory: Path | None) -> str:
    """For a command that is suggested as the next step."""
    return f" --dir {shlex.quote(str(directory))}" if directory else ""


def new_app(help: str, example: str, **keywords: Any) -> typer.Typer:
    keywords |= {"no_args_is_help": True, "add_completion": False, "pretty_exceptions_enable": False}
    return typer.Typer(help=help, epilog=f"Example: {example}", **keywords)


def run_app(app: typer.Typer, name: str) -> None:
    """A user's mistake ends it with a sentence, not a traceback."""
    try:
        app(prog_name=name)
    except (EdgenodeError, OSError) as error:
        messages.print("Error: " + "\n".join(map(printable, str(error).splitlines())), style="red")
        sys.exit(2 if isinstance(error, UsageError) else 1)


def stop_on_signals() -> None:
    """Treat SIGTERM and a closed terminal as Ctrl-C, so that child processes are cleaned up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def interval_option(help: str) -> Any:
    return option("SECONDS", help, "--interval", min=limits.WATCH_EVERY_MIN_S, max=limits.WATCH_PERIOD_MAX_S)
