"""`doctor`."""

from collections.abc import Callable
from dataclasses import asdict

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
)

_STYLES = {"ok": "green", "warning": "yellow", "problem": "red"}


def doctor(directory: Directory = None, as_json: AsJson = False) -> None:
    """Check this machine, its keys and model, and the way to each node. Exits with 1 on a problem.

    Example: edgenode doctor --dir /var/lib/edgenode
    """
    from edgenode.cluster.folder import Folder
    from edgenode.doctor.examination import examine

    with messages.status("Checking"):
        findings = list(examine(Folder(directory)))
    verdicts: list[str] = [finding.verdict for finding in findings]
    if as_json:
        print_json({"ok": "problem" not in verdicts, "checks": list(map(asdict, findings))})
    else:
        table = new_table("check", "result", "")
        for finding in findings:
            detail = Text(printable(finding.detail))
            if finding.remedy:
                detail.append(f"\n{printable(finding.remedy)}", "bold")
            table.add_row(finding.subject, Text(finding.verdict, _STYLES[finding.verdict]), detail)
        console.print(table)
        problems, warnings = (
            counted(verdicts.count(kind), kind, zero="no") for kind in ("problem", "warning")
        )
        console.print(f"Found {problems} and {warnings}.")
    if "problem" in verdicts:
        raise typer.Exit(1)


COMMANDS: tuple[Callable[..., None], ...] = (doctor,)
