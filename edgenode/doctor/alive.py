"""`python -m edgenode.doctor.alive [FOLDER]`: a health check for containers, cheap enough to run every few seconds.

It asks only whether this folder's node answers. Restarting a node never brings its peers back.
"""

import sys

import grpc

from edgenode.cluster import rpc, transport
from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError, UnavailableError
from edgenode.membership import NODE
from edgenode.wire import node_pb2 as wire

_TIMEOUT_S = 5.0


def check_alive(folder: Folder) -> None:
    cluster, identity = folder.read_cluster(), folder.identity(NODE)
    own = cluster.membership.by_certificate.get(identity.certificate)
    if own is None or own.name not in cluster.addresses:
        raise UnavailableError(f"The node in {folder.path} is not a member of its cluster.")
    with transport.open_channel(cluster.addresses[own.name], own, identity) as channel:
        try:
            rpc.GREET.on(channel)(wire.GreetRequest(), timeout=_TIMEOUT_S)
        except grpc.RpcError as error:
            raise rpc.translate(error, own.name) from None


if __name__ == "__main__":
    try:
        check_alive(Folder(*sys.argv[1:2]))
    except (EdgenodeError, OSError) as failure:
        sys.exit(f"Error: {failure}")
