"""`credentials`."""

from pathlib import Path
from typing import Annotated

import typer

from edgenode.cli.common import AsJson, Directory, console, new_table, print_json


def credentials(
    out: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write them.")],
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
