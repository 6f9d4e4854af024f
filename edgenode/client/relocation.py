"""Finding nodes whose addresses have changed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import grpc

from edgenode import limits
from edgenode.cluster import addresses, rpc, transport
from edgenode.cluster.cluster_file import ClusterFile
from edgenode.cluster.folder import TlsIdentity
from edgenode.wire import node_pb2 as wire

_TIMEOUT_S = 1.5


def find_moved(cluster: ClusterFile, identity: TlsIdentity, lost: Sequence[str]) -> dict[str, str]:
    """Ask the other nodes, or mDNS if none answers. Only an address where the node itself answers is returned."""
    membership, known = cluster.membership, cluster.addresses
    nodes = {node.name: node for node in membership.nodes}

    def greet(place: tuple[str, str]) -> wire.Greeting | None:
        with transport.open_channel(place[1], nodes[place[0]], identity) as channel:
            try:
                greeting: wire.Greeting = rpc.GREET.on(channel)(wire.GreetRequest(), timeout=_TIMEOUT_S)
            except grpc.RpcError:
                return None
        return greeting

    with ThreadPoolExecutor(limits.NODES_MAX) as pool:
        others = [(name, known[name]) for name in nodes if name in known and name not in lost]
        greetings = [greeting for greeting in pool.map(greet, others) if greeting]
        hints = {hint for greeting in greetings for hint in greeting.addresses.items()}
        if not greetings and not all(map(addresses.is_loopback, known.values())):
            from edgenode.cluster import discovery

            announced = discovery.look(membership.cluster_id)
            tags = {name: discovery.tag(membership.cluster_id, name) for name in lost}
            hints = {(name, address) for name in lost for address in announced.get(tags[name], ())}
        places = [
            (name, at) for name, at in hints if name in lost and name in nodes and at != known.get(name)
        ]
        return dict(place for place, answer in zip(places, pool.map(greet, places), strict=True) if answer)
