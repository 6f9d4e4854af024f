"""The files that a standard gRPC client needs in order to call a node."""

from pathlib import Path
from typing import Any

from edgenode.cluster.folder import Folder
from edgenode.cluster.transport import SERVER_NAME
from edgenode.errors import ClusterError
from edgenode.files import write_atomically
from edgenode.membership import CLIENT


def export_credentials(folder: Folder, out: Path) -> dict[str, Any]:
    """Writes them as PEM, and says where each is. A key that can vote or administer is never copied."""
    cluster = folder.read_cluster()
    if not folder.key_file(CLIENT).exists():
        raise ClusterError(
            f"{folder.path} holds no client key: make one with `edgenode invite NAME --role client`, "
            "and `edgenode join` into another --dir."
        )
    identity, out = folder.identity(CLIENT), out.absolute()
    key, certificate = out / "client.key", out / "client.crt"
    (out / "nodes").mkdir(parents=True, exist_ok=True)
    write_atomically(key, identity.key, private=True)
    write_atomically(certificate, identity.certificate)
    nodes = []
    for node in cluster.membership.nodes:
        path = out / "nodes" / f"{node.name}.crt"
        write_atomically(path, node.certificate)
        nodes.append(
            {"name": node.name, "address": cluster.addresses.get(node.name), "certificate": str(path)}
        )
    return {
        "private_key": str(key),
        "certificate": str(certificate),
        "server_name": SERVER_NAME,
        "nodes": nodes,
    }
