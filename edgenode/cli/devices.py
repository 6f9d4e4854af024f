"""`init`, `invite`, `join`, `run` and `remove`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from edgenode import limits
from edgenode.cli.common import AsJson, Directory, console, messages, print_json, printable

Name = Annotated[str, typer.Argument(metavar="NAME", help="Letters, digits and . _ -")]


def init(name: Name, directory: Directory = None, as_json: AsJson = False) -> None:
    """Make a new cluster and its admin key. The first device to join founds it.

    Example: edgenode init valley
    """
    from edgenode.joining import admin

    folder = admin.init(directory, name)
    if as_json:
        print_json({"name": name, "directory": str(folder.path)})
        return
    console.print(f"Made the cluster {name}. Back up its admin keys, in {folder.keys}.", soft_wrap=True)
    console.print("Next, for each device: edgenode invite NAME")


def invite(
    name: Name,
    role: Annotated[str, typer.Option(help="node, client or coordinator.")] = "node",
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST[:PORT]", help="Where the new node will be. Needed only where mDNS does not reach."
        ),
    ] = None,
    via: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST[:PORT]", help="Where the device reaches a node, if not where this machine does."
        ),
    ] = None,
    hours: Annotated[float, typer.Option(help="How long the invitation lasts.")] = 24,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Print the line to paste on a new device. It works once; keep it secret until then.

    Example: edgenode invite ridge-camera --address ridge.local
    """
    from edgenode.joining import admin

    token = admin.invite(directory, name, role, address, hours, via or ())
    if as_json:
        print_json({"name": name, "role": role, "token": token})
    else:
        print(f"edgenode join {token}")


def join(
    token: Annotated[
        list[str], typer.Argument(metavar="TOKEN", help="From `edgenode invite`, or - for standard input.")
    ],
    model: Annotated[
        Path | None,
        typer.Option(metavar="F.onnx", help="This node's model. By default, one from the cluster."),
    ] = None,
    model_from: Annotated[str | None, typer.Option(metavar="NODE", help="Fetch this node's model.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="By default, every interface.")
    ] = None,
    via: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST[:PORT]", help="Where a running node is. May be repeated."),
    ] = None,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Join a cluster. The device makes its own key, which never leaves it.

    Example: edgenode join edgenode1_CqIB... --model fire.onnx && edgenode run
    """
    from edgenode.joining.device import Joining

    text = sys.stdin.read(limits.TOKEN_MAX_CHARACTERS + 1) if token == ["-"] else " ".join(token)
    with messages.status("Joining"):
        joined = Joining(text, directory, via or ()).run(model, listen, model_from)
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
        console.print(
            f"It will serve {printable(joined.model)} on {joined.listen}. Start it now: edgenode run"
        )


def run(directory: Directory = None) -> None:
    """Run this device's node in the foreground, until SIGTERM or Ctrl-C.

    Example: edgenode run --dir /var/lib/edgenode
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from edgenode.cluster.folder import Folder
    from edgenode.node import daemon

    daemon.run(Folder(directory))


def remove(name: Name, directory: Directory = None, as_json: AsJson = False) -> None:
    """Take a node or a client out of the cluster, and close its open connections.

    Example: edgenode remove ridge-camera
    """
    from edgenode.joining import admin

    epoch = admin.remove(directory, name)
    if as_json:
        print_json({"removed": name, "epoch": epoch})
    else:
        console.print(f"Removed {name}. The cluster is in epoch {epoch}.")
