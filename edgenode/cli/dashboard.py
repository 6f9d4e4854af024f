"""`dashboard`."""

import signal
import sys
from typing import Annotated

import typer

from edgenode.cli.common import AsJson, Directory, console, print_json


def dashboard(
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65_535, help="On 127.0.0.1. With 0, any free one.")
    ] = 8740,
    directory: Directory = None,
    as_json: AsJson = False,
) -> None:
    """Serve a live page of the nodes, decisions, alerts and training, for a browser on this machine.

    Example: edgenode dashboard --port 8080
    """
    from edgenode.cluster.folder import Folder
    from edgenode.web.dashboard.server import serve

    def announce(url: str) -> None:
        if as_json:
            print_json({"url": url})
            sys.stdout.flush()
        else:
            console.print(f"The dashboard is at {url} (Ctrl-C stops it).", soft_wrap=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve(Folder(directory).path, port, announce)
