"""Options and output that the commands share."""

import io
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edgenode.errors import EdgenodeError, UsageError
from edgenode.text import printable

Directory = Annotated[
    Path | None,
    typer.Option(
        "--dir",
        metavar="DIR",
        help="The cluster folder. By default $EDGENODE_DIR, or else a per-user folder.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]

# Markup is off because labels and file names are the user's text. Style with rich.text.Text.
# A name that the terminal cannot show is escaped, as it is on standard error.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")
console = Console(markup=False, highlight=False, emoji=False)
messages = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def print_json(document: Any) -> None:
    sys.stdout.write(json.dumps(document) + "\n")


def print_line(line: Text) -> None:
    """For long listings: Rich lays text out slowly, and a file or a pipe needs none of it."""
    if console.is_terminal:
        console.print(line, soft_wrap=True)
    else:
        sys.stdout.write(line.plain + "\n")


def stop_on_signals() -> None:
    """Treat SIGTERM and a closed terminal as Ctrl-C, so that child processes are cleaned up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def counted(number: int, noun: str, zero: str = "0") -> str:
    return f"{number or zero} {noun}{'' if number == 1 else 's'}"


def new_table(*headers: str, title: str | None = None) -> Table:
    table = Table(box=box.SIMPLE_HEAD, title=title, title_justify="left", title_style="bold", pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


@contextmanager
def progress_bar(enabled: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """Gives `report(step, done, total)`, which draws a bar on standard error if that is a terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns,
        console=messages,
        transient=True,
        redirect_stdout=False,
        disable=not (enabled and messages.is_terminal),
    ) as progress:
        task = progress.add_task("", visible=False)

        def report(step: str, done: int, total: int) -> None:
            progress.update(task, description=step, completed=done, total=total, visible=True)

        yield report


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
