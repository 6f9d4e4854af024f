"""The commands for real devices and their keys: `init`, `invite`, `join`, `run`, `remove`, `doctor`, `credentials`."""

import os
import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from edgenode import limits
from edgenode.cli.output import console, counted, messages, new_table, print_json, print_outcome
from edgenode.cli.parsing import AsJson, Directory, argument, dir_flag, option
from edgenode.text import printable

_VERDICT_STYLES = {"ok": "green", "warning": "yellow", "problem": "red"}
NameArgument = Annotated[str, argument("NAME", "Letters, digits and . _ -")]


def init(name: NameArgument, directory: Directory = None, as_json: AsJson = False) -> None:
    """Make a new cluster and its admin key. The first device to join founds it.

    Example: edgenode init valley
    """
    from edgenode.joining import admin

    folder = admin.init(directory, name)
    made = f"Made the cluster {name}. Back up its admin keys, in {folder.keys}."
    document = {"name": name, "directory": str(folder.path)}
    print_outcome(
        as_json, document, made, f"Next, for each device: edgenode invite NAME{dir_flag(directory)}"
    )


def invite(
    name: NameArgument,
    role: Annotated[str, typer.Option(help="node, client or coordinator.")] = "node",
    address: Annotated[
        str | None,
        option("HOST[:PORT]", "Where the new node will be. Needed only where mDNS does not reach."),
    ] = None,
    via: Annotated[
        list[str] | None,
        option("HOST[:PORT]", "Where the device reaches a node, if not where this machine does."),
    ] = None,
    hours: Annotated[float, typer.Option(help="How long the invitation lasts.")] = 24,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Print the line to paste on a new device. It works once; keep it secret until then.

    The first node invited founds the cluster, so the others must be able to dial it.

    Example: edgenode invite ridge-camera --address ridge.local
    """
    from edgenode.joining import admin

    token = admin.invite(directory, name, role, address, hours, via or ())
    if as_json:
        print_json({"name": name, "role": role, "token": token})
    else:
        print(f"edgenode join {token}")
        if not address and admin.is_founder(directory, name):
            messages.print(
                f"{name} will found the cluster, so the other devices must be able to dial it. "
                "Off this LAN, invite it again with --address."
            )


def join(
    token: Annotated[list[str], argument("TOKEN", "From `edgenode invite`, or - for standard input.")],
    model: Annotated[
        Path | None, option("F.onnx", "This node's model. By default, one from the cluster.")
    ] = None,
    model_from: Annotated[str | None, option("NODE", "Fetch this node's model.")] = None,
    listen: Annotated[str | None, option("HOST:PORT", "By default, every interface.")] = None,
    via: Annotated[
        list[str] | None, option("HOST[:PORT]", "Where a running node is. May be repeated.")
    ] = None,
    accept_cameras: Annotated[
        bool,
        typer.Option(
            "--accept-cameras",
            help="Let the admin add cameras here and look through them, and let the cluster keep their alerts.",
        ),
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Keep trying until a node is in reach, or the invitation expires.")
    ] = False,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Join a cluster. The device makes its own key, which never leaves it.

    Example: edgenode join edgenode1_CqIB... --model fire.onnx && edgenode run
    """
    from edgenode.joining.device import DeviceJoin

    text = sys.stdin.read(limits.TOKEN_MAX_CHARACTERS + 1) if token == ["-"] else " ".join(token)

    @cache
    def say_once(cause: str) -> None:
        messages.print(f"{printable(cause)} Waiting for the cluster.", soft_wrap=True)

    with messages.status("Joining"):
        device = DeviceJoin(text, directory, via or (), accept_cameras)
        if wait:
            joined = device.run_when_in_reach(model, listen, model_from, say_once)
        else:
            joined = device.run(model, listen, model_from)
    if as_json:
        print_json(vars(joined))
        return
    verb = "Founded" if joined.founded else "Joined"
    console.print(f"{verb} {printable(joined.cluster)} as the {joined.role} {joined.name}.")
    if joined.duplicate:
        console.print(
            "Another node has the same model, so this one adds safety but no accuracy.", style="yellow"
        )
    if joined.model:
        if not joined.accepts_cameras:
            console.print(
                "It takes no cameras from the admin, unless you set accept_cameras = true in its node.toml."
            )
        if not joined.founded:
            console.print("It becomes a voter by itself, once it runs and has caught up.")
        serving = f"It will serve {printable(joined.model)} on {joined.listen}."
        console.print(f"{serving} Start it now: edgenode run{dir_flag(directory)}", soft_wrap=True)


def run(directory: Directory = None) -> None:
    """Run this device's node in the foreground, until SIGTERM or Ctrl-C.

    Example: edgenode run --dir /var/lib/edgenode
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from edgenode.cluster.folder import Folder
    from edgenode.node import daemon

    daemon.run(Folder(directory))


def remove(name: NameArgument, directory: Directory = None, as_json: AsJson = False) -> None:
    """Take a node or a client out of the cluster, and close its open connections.

    Example: edgenode remove ridge-camera
    """
    from edgenode.joining import admin

    epoch = admin.remove(directory, name)
    print_outcome(
        as_json, {"removed": name, "epoch": epoch}, f"Removed {name}. The cluster is in epoch {epoch}."
    )


def doctor(directory: Directory = None, as_json: AsJson = False) -> None:
    """Check this machine, its keys and model, and the way to each node. Exits with 1 on a problem.

    Example: edgenode doctor --dir /var/lib/edgenode
    """
    from edgenode.cluster.folder import Folder
    from edgenode.doctor.checks import run_checks

    with messages.status("Checking"):
        findings = list(run_checks(Folder(directory)))
    verdicts: list[str] = [finding.verdict for finding in findings]
    if as_json:
        print_json({"ok": "problem" not in verdicts, "checks": list(map(asdict, findings))})
    else:
        table = new_table("check", "result", "")
        for finding in findings:
            detail = Text(printable(finding.detail))
            if finding.remedy:
                detail.append(f"\n{printable(finding.remedy)}", "bold")
            table.add_row(finding.subject, Text(finding.verdict, _VERDICT_STYLES[finding.verdict]), detail)
        console.print(table)
        counts = [counted(verdicts.count(kind), kind, zero="no") for kind in ("problem", "warning")]
        console.print(f"Found {' and '.join(counts)}.")
    if "problem" in verdicts:
        raise typer.Exit(1)


def credentials(
    out: Annotated[Path, argument("FOLDER", "Where to write them.")],
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Write the TLS files that tritonclient or any other gRPC client needs.

    Example: edgenode credentials ./tls
    """
    from edgenode.cluster.folder import Folder
    from edgenode.node.open_inference.credentials import export_credentials

    written = export_credentials(Folder(directory), out)
    if as_json:
        print_json(written)
        return
    table = new_table("node", "address", "root certificate")
    for node in written["nodes"]:
        table.add_row(node["name"], node["address"], node["certificate"])
    console.print(table)
    console.print(f"Client key: {written['private_key']} (keep it secret)", soft_wrap=True)
    console.print(f"Client certificate: {written['certificate']}", soft_wrap=True)
    console.print(f"Server name: {written['server_name']}")
