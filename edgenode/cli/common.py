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


def printable(text: str) -> str:
    """With control characters spelled out, so that a file name or a label cannot steer the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    )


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
