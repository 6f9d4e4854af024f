"""A client's view of its cluster."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import grpc

from edgenode.client.bootstrap import find_moved, load_cluster
from edgenode.client.shutdown import close_at_exit
from edgenode.cluster import addresses, rpc, transport
from edgenode.cluster.folder import Folder
from edgenode.consensus import Verifier, follow_epochs
from edgenode.consensus.requests import Authorization, key_of
from edgenode.consensus.signatures import sign_with_tls_key
from edgenode.errors import CertificateError, EdgenodeError, UnavailableError, UsageError
from edgenode.images.shrink import InputSpec
from edgenode.inference.request import Request
from edgenode.membership import ADMIN, CLIENT, COORDINATOR, NODE, Membership
from edgenode.tasks import find_task
from edgenode.wire import node_pb2 as wire

CALL_TIMEOUT_S = 10.0
# The least privileged key that the folder holds is the one used.
_ANY_ROLE = (CLIENT, NODE, COORDINATOR, ADMIN)

_grpc_user_pid: int | None = None


def check_not_forked() -> None:
    if _grpc_user_pid not in (None, os.getpid()):
        raise EdgenodeError(
            "This process was forked after a client had connected, and gRPC does not survive that: "
            "use multiprocessing's 'spawn' start method, or connect only in the children."
        )


class Session:
    """What a client knows of its cluster: who the nodes are, where they are, and a channel to each."""

    def __init__(self, directory: str | os.PathLike[str] | None, roles: Sequence[str] = _ANY_ROLE) -> None:
        self.folder = Folder(directory)
        self.cluster = load_cluster(self.folder)
        self.verifier = Verifier(self.cluster.epochs)
        self.task = find_task(self.membership.task)
        self.identity = self.folder.identity(*roles)
        self.set_hints(wire.ClientHints())
        own = self.folder.certificate_file(NODE)
        self._own_certificate = own.read_bytes() if own.exists() else None
        member = self.membership.by_certificate.get(self.identity.certificate)
        self.name = member.name if member else ""
        # The last height that each node has shown. It is only ever said back to that node.
        self.heights: dict[str, int] = {}
        self._following = threading.Lock()
        self._channels: dict[str, tuple[str, grpc.Channel]] = {}
        self._lock = threading.Lock()
        close_at_exit(self)

    @property
    def membership(self) -> Membership:
        return self.verifier.latest

    @property
    def _followed_to(self) -> int:
        """The first epoch whose end is not known."""
        cluster = self.cluster
        return min(set(range(len(cluster.epochs))) - cluster.ends.keys())

    @cached_property
    def _sign(self) -> Callable[[bytes], bytes]:
        return sign_with_tls_key(self.identity.key)

    def authorize(self, origin: str, query: wire.Query, requests: Sequence[Request]) -> None:
        """Signs a consensus query, so that no other member can ask in this one's name."""
        keys = b"".join(key_of(request.subject(self.task).encode()) for request in requests)
        query.asked_at = self.heights.get(origin, 0)
        query.authorization = self._sign(Authorization(query.asked_at, keys).content(self.membership, origin))

    def node_names(self, only: str | None = None) -> list[str]:
        """All nodes, this device's own first; or just `only`, once it is known to be one."""
        nodes = sorted(self.membership.nodes, key=lambda node: node.certificate != self._own_certificate)
        names = [node.name for node in nodes]
        if only is not None and only not in names:
            raise UsageError(f"There is no node {only!r}: the nodes are {', '.join(names)}.")
        return names if only is None else [only]

    def channel(self, node: str) -> grpc.Channel:
        global _grpc_user_pid
        check_not_forked()
        _grpc_user_pid = os.getpid()
        address, member = self.cluster.addresses.get(node), self.membership.by_name.get(node)
        if not address or not member:
            raise UnavailableError(f"No address is known for {node}.")
        with self._lock:
            if self._channels.get(node, ("",))[0] != address:
                self._channels[node] = (address, transport.open_channel(address, member, self.identity))
            return self._channels[node][1]

    def call(self, method: rpc.Rpc, node: str, request: Any, timeout_s: float = CALL_TIMEOUT_S) -> Any:
        try:
            return method.on(self.channel(node))(request, timeout=timeout_s)
        except grpc.RpcError as error:
            raise self.failure(node, error) from None

    def failure(self, node: str, error: Any) -> EdgenodeError:
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            # A failed channel refuses calls until its backoff ends; a new one tries at once.
            with self._lock:
                self._channels.pop(node, None)
        return rpc.translate(error, node)

    def set_hints(self, hints: wire.ClientHints) -> None:
        self.spec, self.hints = InputSpec.read(hints.spec), hints

    def is_on_this_device(self, node: str) -> bool:
        member = self.membership.by_name.get(node)
        is_own = member is not None and member.certificate == self._own_certificate
        return is_own or addresses.is_loopback(self.cluster.addresses.get(node, ""))

    def note_greeting(self, node: str, greeting: wire.Greeting) -> None:
        self.set_hints(greeting.hints)
        self.heights[node] = greeting.height
        # A hint never replaces an address here, so that a liar cannot cut a client off from the other nodes.
        with self._lock:
            self.cluster = replace(self.cluster, addresses=dict(greeting.addresses) | self.cluster.addresses)

    def relocate(self, lost: Sequence[str]) -> list[str]:
        """Look for nodes that do not answer at their addresses, and return those found elsewhere."""
        check_not_forked()
        if found := find_moved(self.cluster, self.identity, lost):
            with self._lock:
                self.cluster = replace(self.cluster, addresses=self.cluster.addresses | found)
            self._save(found)
        return list(found)

    def follow(self, node: str, epoch: int) -> None:
        """Learn the membership lists up to `epoch`, which `node` says it is in, and where each one ended."""
        if epoch <= self._followed_to:
            return
        with self._following:
            request = wire.EpochsRequest(after_epoch=self._followed_to)
            learned = follow_epochs(
                self.cluster.epochs[self._followed_to], self.call(rpc.EPOCHS, node, request).proofs
            )
            if any(
                each != known
                for each, known in zip(learned, self.cluster.epochs[self._followed_to + 1 :], strict=False)
            ):
                raise CertificateError(
                    f"{node} shows other membership lists than {self.folder.cluster_file}."
                )
            with self._lock:
                self.cluster = self.cluster.advanced(*learned)
                self.verifier = Verifier(self.cluster.epochs)
            self.note_greeting(node, self.call(rpc.GREET, node, wire.GreetRequest()))
            self._save({})

    def close(self) -> None:
        if _grpc_user_pid != os.getpid():
            return
        with self._lock:
            channels, self._channels = self._channels, {}
        for _, channel in channels.values():
            channel.close()

    def _save(self, moved: dict[str, str]) -> None:
        """For the next client and for `verify`. A folder that cannot be written loses only that."""
        with contextlib.suppress(OSError, EdgenodeError):
            self.folder.update_cluster(self.cluster, moved)
