"""Finding a cluster at first contact."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import grpc

from edgenode.cluster import addresses, rpc, transport
from edgenode.cluster.cluster_file import ClusterFile, PendingCluster
from edgenode.cluster.folder import Folder, TlsIdentity
from edgenode.consensus import Verifier
from edgenode.errors import EdgenodeError, InvitationError, UnavailableError
from edgenode.membership import ADMIN, NODE, SECOND_FOUNDING, Member, Membership
from edgenode.wire import joining_pb2 as wire

_LOOK_TIMEOUT_S = 60.0


@dataclass(frozen=True)
class ClusterPin:
    """The little that is known of a cluster before first contact, which a node's answer must match."""

    cluster_id: bytes
    admin_key: bytes
    least_epoch: int = 0
    # The digest of epoch 0, or empty if no node has been seen yet.
    founding: bytes = b""


@dataclass(frozen=True)
class VerifiedNode:
    """A node that has proved to be a member of the pinned cluster."""

    node: Member
    cluster: ClusterFile
    model_digests: list[bytes]
    identity: TlsIdentity

    @property
    def address(self) -> str:
        return self.cluster.addresses[self.node.name]

    @contextlib.contextmanager
    def calling(self, method: rpc.Rpc) -> Iterator[Any]:
        with _calling(method, self.address, self.node, self.identity) as call:
            yield call


def find_cluster(
    pin: ClusterPin,
    candidates: Iterable[str],
    identity: TlsIdentity,
    guest_request: wire.GuestRequest,
    only: str | None = None,
) -> VerifiedNode:
    """The first node that answers, at these addresses or else at those found by mDNS. `only` names the one wanted.

    Until the founding is pinned, every address is heard, so that a choice between two is never left to chance.
    """
    failures: list[EdgenodeError] = []
    by_founding: dict[bytes, VerifiedNode] = {}
    for address in _addresses(pin, list(candidates)):
        try:
            contact = _find_at(pin, address, identity, guest_request)
        except InvitationError:
            raise
        except EdgenodeError as error:
            failures.append(error)
            continue
        by_founding.setdefault(contact.cluster.membership.founding, contact)
        if pin.founding:
            break
    if not by_founding:
        raise UnavailableError(" ".join(["No node of the cluster was found.", *map(str, failures[:3])]))
    if len(by_founding) > 1:
        places = " and ".join(each.address for each in by_founding.values())
        raise InvitationError(
            f"The founder's invitation was used twice, and the nodes at {places} are of separate clusters: "
            "stop the one that was a mistake, and join it again in an empty folder, with an invitation of its own."
        )
    ((founding, contact),) = by_founding.items()
    if only in (None, contact.node.name):
        return contact
    if only not in contact.cluster.addresses:
        raise InvitationError(f"The cluster knows no address for a node {only!r}.")
    return _find_at(replace(pin, founding=founding), contact.cluster.addresses[only], identity, guest_request)


def identify(membership: Membership, candidates: Sequence[str]) -> dict[str, str]:
    """For each node that answers at any of these addresses, the first of them."""

    def certificate(address: str) -> bytes:
        try:
            return transport.peek_certificate(address)
        except UnavailableError:
            return b""

    names = {node.certificate: node.name for node in membership.nodes}
    with ThreadPoolExecutor() as pool:
        shown = list(zip(candidates, pool.map(certificate, candidates), strict=True))
    return {names[each]: address for address, each in reversed(shown) if each in names}


def load_cluster(folder: Folder) -> ClusterFile:
    """The admin's folder learns the first membership list from the node that founded the cluster."""
    pending = PendingCluster.read(folder.cluster_file)
    if pending is None:
        return folder.read_cluster()
    if pending.founder is None:
        raise UnavailableError(f"No device has joined {pending.name} yet: start with `edgenode invite NAME`.")
    pin = ClusterPin(
        bytes.fromhex(pending.cluster_id), folder.signing_key(ADMIN).public_key().public_bytes_raw()
    )
    try:
        cluster = find_cluster(
            pin, pending.addresses.values(), folder.identity(ADMIN), wire.GuestRequest()
        ).cluster
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} Run `edgenode join` and `edgenode run` on {pending.founder}. "
            f"If it runs where mDNS does not reach, say where: edgenode invite {pending.founder} --address HOST. "
            "If it is behind NAT, begin again with `edgenode init` in a new folder, and first invite a node that the "
            "others can dial."
        ) from None
    cluster = replace(cluster, addresses=cluster.addresses | pending.addresses)
    cluster.write(folder.cluster_file)
    return cluster


def _addresses(pin: ClusterPin, given: list[str]) -> Iterator[str]:
    yield from dict.fromkeys(given)
    if not given or not all(map(addresses.is_loopback, given)):
        from edgenode.cluster import discovery

        yield from (
            each for found in discovery.look(pin.cluster_id).values() for each in found if each not in given
        )


def _find_at(
    pin: ClusterPin, address: str, identity: TlsIdentity, guest_request: wire.GuestRequest
) -> VerifiedNode:
    # Trusted for one call only, which sends nothing secret. The lists that it returns must then vouch for it.
    unverified = Member(address, NODE, transport.peek_certificate(address))
    try:
        with _calling(rpc.LOOK, address, unverified, identity) as call:
            view = call(guest_request, timeout=_LOOK_TIMEOUT_S)
    except UnavailableError:
        raise UnavailableError(f"The node at {address} hung up, as one of another cluster would.") from None
    founding = Membership.first(view.founding)
    if (founding.cluster_id, founding.admin_key) != (pin.cluster_id, pin.admin_key):
        raise UnavailableError(f"The node at {address} belongs to another cluster.")
    if pin.founding not in (b"", founding.digest):
        raise UnavailableError(f"The node at {address} is {SECOND_FOUNDING}.")
    epochs = (founding, *Verifier([founding]).follow(view.proofs))
    node = next((each for each in epochs[-1].nodes if each.certificate == unverified.certificate), None)
    if node is None or epochs[-1].epoch < pin.least_epoch:
        raise UnavailableError(f"The node at {address} is not a current member of the cluster.")
    cluster = ClusterFile(epochs, {**view.addresses, node.name: address})
    return VerifiedNode(node, cluster, list(view.model_digests), identity)


@contextlib.contextmanager
def _calling(method: rpc.Rpc, address: str, node: Member, identity: TlsIdentity) -> Iterator[Any]:
    with transport.open_channel(address, node, identity) as channel:
        try:
            yield method.on(channel)
        except grpc.RpcError as error:
            raise rpc.translate(error, node.name) from None
