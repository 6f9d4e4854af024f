"""This node's connection to one peer."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import grpc

from edgenode.cluster import rpc, transport
from edgenode.cluster.folder import TlsIdentity
from edgenode.cluster.send_queue import SendQueue
from edgenode.errors import UnavailableError
from edgenode.membership import Member
from edgenode.wire import peer_pb2 as wire

# Called once for each ask, with None if the link broke first.
OnAnswer = Callable[[wire.Answer | None], None]

# A peer beats this often for ACTIVE_S after any work, and otherwise IDLE_BEATS times more slowly.
HEARTBEAT_S, ACTIVE_S, IDLE_BEATS = 1.0, 10.0, 4
TICK_S = 0.5
# Counted in ticks and not by the clock, so that a node that was itself frozen does not blame its peers.
_SILENT_TICKS, _IDLE_SILENT_TICKS = 5, 12
# An ask with no image, which crosses a slow link ahead of the real one and quickens the heartbeat.
_WAKE = wire.Asks(asks=[wire.Ask()]).SerializeToString()
_DIAL_TICKS = 10
_REDIAL_S = 1.0
_HINTS_MAX = 4
WENT_SILENT = "it went silent"

_log = logging.getLogger(__name__)


class PeerLink:
    """The connection to one peer. It is dialled again for ever, and counts as up while heartbeats arrive."""

    def __init__(
        self,
        peer: Member,
        address: str | None,
        identity: TlsIdentity,
        introduction: wire.Introduction,
        on_change: Callable[["PeerLink"], None],
        on_addresses: Callable[[Mapping[str, str]], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self.peer = peer
        self.name = peer.name
        self.address = address
        self.is_fixed = False
        self.up = False
        # The last one heard, kept while the peer is down.
        self.profile = wire.Profile()
        # A running mean of how long its answers take.
        self.latency_s = 0.0
        self.error = "" if address else "No address is known for it."
        self.discarded = 0
        self._identity = identity
        self._introduction = wire.Asks(introduction=introduction).SerializeToString()
        self._on_change = on_change
        self._given_address = address
        self._hints: list[str] = []
        self._reported: str | None = None
        self._on_addresses = on_addresses
        self.on_heartbeat: Callable[[PeerLink], None] = lambda _: None
        self._channel: grpc.aio.Channel | None = None
        self._next_address: str | None = None
        self._waiting: dict[int, tuple[OnAnswer, float, float]] = {}
        self._asks, self._envelopes = SendQueue(clock), SendQueue()
        self._call: Any = None
        self._quiet_ticks = 0
        self._active_until = 0.0
        self._redial = asyncio.Event()
        self._task = asyncio.create_task(self._keep_dialling())

    def ask(self, ask_id: int, serialized: bytes, deadline: float, on_answer: OnAnswer) -> bool:
        """False, at once, if the peer is known to be down or too far behind."""
        if not self.up:
            return False
        now = self._clock()
        if now > self._active_until - _SILENT_TICKS * TICK_S and not self._waiting:
            self._asks.put(_WAKE)
            self._active_until, self._quiet_ticks = now + ACTIVE_S - HEARTBEAT_S, 0
        if not self._asks.put(serialized, deadline):
            return False
        self._waiting[ask_id] = (on_answer, now, deadline)
        return True

    def send_consensus(self, envelopes: bytes) -> None:
        """Consensus sends again whatever is lost, so nothing is kept for a peer that is down."""
        if self.up:
            self._envelopes.put(envelopes)

    @contextlib.asynccontextmanager
    async def side_calls(self) -> AsyncIterator[rpc.UnaryCall]:
        """For other calls than the two streams. A large reply gets a connection on which it delays no heartbeat."""
        async with transport.open_async_channel(self.address or "", self.peer, self._identity) as separate:

            async def call(method: rpc.Rpc, request: Any, timeout_s: float) -> Any:
                channel = self._channel if method is rpc.LIST_RECORDS else separate
                if channel is None:
                    raise UnavailableError(f"{self.name} is down.")
                # In a task of its own, because grpc.aio reports a closed channel by raising CancelledError.
                answer = asyncio.ensure_future(method.on(channel)(request, timeout=timeout_s))
                try:
                    await asyncio.wait([answer])
                    if answer.cancelled():
                        raise UnavailableError(f"{self.name} went down.")
                    return answer.result()
                except grpc.RpcError as error:
                    raise rpc.translate(error, self.name) from None
                finally:
                    answer.cancel()

            yield call

    def suggest(self, address: str) -> None:
        """The peer itself seems to be at `address`. Trying costs nothing, because its certificate is pinned."""
        if self.is_fixed:
            return
        self._hints = [address, *(hint for hint in self._hints if hint != address)][:_HINTS_MAX]
        if not self.up:
            self._next_address = address
            self._redial.set()
            if self._call is not None and self._quiet_ticks > 1:
                self._call.cancel()

    def note_reported(self, address: str) -> None:
        """Another peer's word. It interrupts and displaces nothing, so a liar cannot keep a link down with it."""
        if not self.is_fixed and address != self.address:
            self._reported = address

    def tick(self) -> None:
        self._quiet_ticks += 1
        now = self._clock()
        silent_ticks = _SILENT_TICKS if now < self._active_until else _IDLE_SILENT_TICKS
        if self._call is not None and self._quiet_ticks > (silent_ticks if self.up else _DIAL_TICKS):
            self.error = WENT_SILENT
            self._call.cancel()
        for ask_id in [ask_id for ask_id, (_, _, deadline) in self._waiting.items() if deadline < now]:
            self._waiting.pop(ask_id)[0](None)

    async def close(self) -> None:
        self._on_change = lambda _: None
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep_dialling(self) -> None:
        attempt = 0
        while True:
            started = self._clock()
            self._redial.clear()
            # The address that last worked gets every other turn.
            others = [
                each
                for each in dict.fromkeys((self._given_address, *self._hints, self._reported))
                if each and each != self.address
            ]
            turn = (
                others[attempt // 2 % len(others)]
                if others and (attempt % 2 or not self.address)
                else self.address
            )
            address, self._next_address, attempt = self._next_address or turn, None, attempt + 1
            if address:
                # In a task of its own, because grpc.aio reports a cancelled call by raising CancelledError.
                connection = asyncio.create_task(self._connect(address))
                try:
                    await asyncio.wait([connection])
                finally:
                    connection.cancel()
                    await asyncio.wait([connection])
            if not self._next_address:
                # Not wait_for, which before Python 3.12 can swallow the cancellation that ends this loop.
                pause_s = max(0.05, started + _REDIAL_S - self._clock())
                timer = asyncio.get_running_loop().call_later(pause_s, self._redial.set)
                await self._redial.wait()
                timer.cancel()

    async def _connect(self, address: str) -> None:
        self._asks, self._envelopes, self._quiet_ticks = SendQueue(self._clock), SendQueue(), 0
        self._active_until = 0.0
        self._asks.put(self._introduction)
        async with transport.open_async_channel(address, self.peer, self._identity) as channel:
            self._call = call = rpc.INFER.on(channel)()
            self._channel = channel
            senders = [
                asyncio.create_task(self._send(self._asks, call)),
                asyncio.create_task(self._send(self._envelopes, rpc.AGREE.on(channel)())),
            ]
            try:
                while (message := await call.read()) is not grpc.aio.EOF:
                    self._receive(message, address)
            except grpc.RpcError as error:
                self.error = str(rpc.translate(error, self.name))
            finally:
                self._call = self._channel = None
                for sender in senders:
                    sender.cancel()
                self._go_down()

    async def _send(self, send_queue: SendQueue, call: Any) -> None:
        await send_queue.drain(call.write)
        # If only one of the two streams broke, both start again.
        if self.up and self._call is not None:
            self._call.cancel()

    def _receive(self, message: wire.Answers | None, address: str) -> None:
        if message is None:  # What gRPC makes of bytes that do not parse.
            self.discarded += 1
            return
        self._quiet_ticks = 0
        if message.HasField("profile"):
            changed = not self.up or message.profile.model_digest != self.profile.model_digest
            self.profile = message.profile
            if not self.up:
                _log.info("%s is up at %s", self.name, address)
                self.up, self.address, self.error, self.latency_s = True, address, "", 0.0
                self._next_address = None
            if changed:
                self._on_change(self)
            self.on_heartbeat(self)
            if message.addresses:
                self._on_addresses(message.addresses)
        if message.reintroduce:
            self._asks.put(self._introduction)
        for answer in message.answers:
            if waiting := self._waiting.pop(answer.id, None):
                on_answer, asked_at, _ = waiting
                now = self._clock()
                self.latency_s += (now - asked_at - self.latency_s) / 4
                self._active_until = now + ACTIVE_S - 2 * HEARTBEAT_S
                on_answer(answer)

    def _go_down(self) -> None:
        if not self.up:
            return
        self.up = False
        _log.info("%s is down: %s", self.name, self.error or "the link was closed")
        waiting, self._waiting = self._waiting, {}
        for on_answer, _, _ in waiting.values():
            on_answer(None)
        self._on_change(self)
