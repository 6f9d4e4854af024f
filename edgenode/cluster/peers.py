"""A node's links to its peers."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import Callable, Mapping, Sequence

from edgenode.background import BackgroundTasks
from edgenode.cluster import addresses, rpc
from edgenode.cluster.folder import TlsIdentity
from edgenode.cluster.peer_link import TICK_S, PeerLink
from edgenode.errors import UsageError
from edgenode.membership import Membership
from edgenode.wire import peer_pb2 as wire

_PROBES = 3
_PROBE_TIMEOUT_S = 1.0
_LAST_MESSAGES_S = 2.0


class Peers:
    """One link to each of the other nodes, kept in step with the membership list."""

    def __init__(self, own_name: str, port: int, identity: TlsIdentity, fixed: Mapping[str, str]) -> None:
        """A peer with a `fixed` address is dialled there and nowhere else, since its owner has chosen the route."""
        # In the order of the membership list.
        self.links: dict[str, PeerLink] = {}
        self.ask_ids = itertools.count(1)
        self._own_name = own_name
        self._identity = identity
        self._introduction = wire.Introduction(
            protocol=rpc.PROTOCOL, port=port, instance=secrets.token_bytes(8)
        )
        # Called when a link goes up or down, or its peer changes its model.
        self.listeners: list[Callable[[PeerLink], None]] = []
        self.heartbeat_listeners: list[Callable[[PeerLink], None]] = []
        self._fixed = fixed
        self._closing = BackgroundTasks()
        self._ticker = asyncio.create_task(self._keep_ticking())

    async def follow(self, membership: Membership, known: Mapping[str, str]) -> None:
        old = {link.peer: link for link in self.links.values()}
        self.links = {
            node.name: old.pop(node)
            if node in old
            else PeerLink(
                node,
                self._fixed.get(node.name) or known.get(node.name),
                self._identity,
                self._introduction,
                self._on_change,
                self._on_addresses,
            )
            for node in membership.nodes
            if node.name != self._own_name
        }
        for name, link in self.links.items():
            link.is_fixed, link.on_heartbeat = name in self._fixed, self._on_heartbeat
        for link in old.values():
            self._closing.start(_close_soon(link))

    def addresses(self) -> dict[str, str]:
        return {name: link.address for name, link in self.links.items() if link.address}

    def send_consensus(self, names: Sequence[str], message: bytes) -> None:
        envelopes = wire.Envelopes(messages=[message]).SerializeToString()
        for name in names:
            if link := self.links.get(name):
                link.send_consensus(envelopes)

    async def round_trip_s(self, link: PeerLink) -> float | None:
        """The quickest of a few asks with no image; None if the peer does not answer."""
        times = []
        for _ in range(_PROBES):
            answer: asyncio.Queue[wire.Answer | None] = asyncio.Queue()
            ask_id, started = next(self.ask_ids), time.monotonic()
            ask = wire.Asks(asks=[wire.Ask(id=ask_id)]).SerializeToString()
            if (
                not link.ask(ask_id, ask, started + _PROBE_TIMEOUT_S, answer.put_nowait)
                or await answer.get() is None
            ):
                break
            times.append(time.monotonic() - started)
        return min(times, default=None)

    async def close(self) -> None:
        self._ticker.cancel()
        await self._closing.cancel()
        await asyncio.gather(*(link.close() for link in self.links.values()))

    def problems(self) -> list[str]:
        spoiled = [link for link in self.links.values() if link.discarded]
        return [f"{link.discarded} malformed answers from {link.name} were discarded." for link in spoiled]

    def _on_change(self, link: PeerLink) -> None:
        for listener in self.listeners if self.links.get(link.name, link) is link else ():
            listener(link)

    def _on_heartbeat(self, link: PeerLink) -> None:
        for listener in self.heartbeat_listeners if self.links.get(link.name) is link else ():
            listener(link)

    def _on_addresses(self, told: Mapping[str, str]) -> None:
        for name, link in self.links.items():
            with contextlib.suppress(UsageError):
                address = addresses.normalized(told.get(name, ""))
                if not addresses.is_loopback(address) or addresses.is_loopback(link.address or ""):
                    link.note_reported(address)

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            for link in self.links.values():
                link.tick()


async def _close_soon(link: PeerLink) -> None:
    """A removed node still has to hear that this one knows of its removal."""
    try:
        await asyncio.sleep(_LAST_MESSAGES_S)
    finally:
        await link.close()
