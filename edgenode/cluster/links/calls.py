"""Unary calls in both directions of one connection."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from google.protobuf.message import DecodeError

from edgenode import errors, limits
from edgenode.background import BackgroundTasks
from edgenode.cluster import rpc
from edgenode.cluster.links.framing import FrameStream
from edgenode.cluster.links.lanes import Lane, QueuedMessage
from edgenode.membership import Member
from edgenode.wire import node_pb2
from edgenode.wire import peer_pb2 as wire

# As the gRPC server's handlers, but they are given no context.
CallHandlers = Mapping[rpc.Rpc, Callable[[Any, Any, Member], Awaitable[Any]]]

# The calls that a peer may make, and the lane of each one's reply.
_LANES = {
    rpc.LIST_RECORDS: Lane.DATA,
    rpc.FETCH_RECORDS: Lane.DATA,
    rpc.FETCH_ATTACHMENT: Lane.BACKGROUND,
    rpc.FETCH_CALIBRATION: Lane.BACKGROUND,
}
_BY_NAME = {each.method.name: each for each in _LANES}
# A call gets its timeout again while the peer sends at this pace, so many times at most.
_PROGRESS_MIN_BYTES_PER_S, _TIMEOUTS_MAX = 100, 20

_log = logging.getLogger(__name__)


class LinkCalls:
    """The calls that this node awaits from one peer, and those that it is answering."""

    def __init__(self, frames: FrameStream, peer: Member, handlers: CallHandlers) -> None:
        self.awaited: dict[int, asyncio.Future[wire.LinkReply | None]] = {}
        self._frames, self._peer, self._handlers = frames, peer, handlers
        self._ids = itertools.count(1)
        self._answering, self._tasks = 0, BackgroundTasks()

    async def call(self, method: rpc.Rpc, request: Any, timeout_s: float) -> Any:
        call_id, name = next(self._ids), self._peer.name
        call = wire.LinkCall(id=call_id, method=method.method.name, request=request.SerializeToString())
        self._frames.send(Lane.URGENT, QueuedMessage(wire.Frame(calls=[call]).SerializeToString()))
        answer = self.awaited[call_id] = asyncio.get_running_loop().create_future()
        try:
            for _ in range(_TIMEOUTS_MAX):
                before = self._frames.received_bytes
                await asyncio.wait([answer], timeout=timeout_s)
                progress = self._frames.received_bytes - before
                if answer.done() or progress < _PROGRESS_MIN_BYTES_PER_S * timeout_s:
                    break
        finally:
            self.awaited.pop(call_id, None)
        if not answer.done():
            raise errors.DeadlineError(f"{name} did not answer in time.")
        if (reply := answer.result()) is None:
            raise errors.UnavailableError(f"{name} went down.")
        if reply.HasField("failure"):
            raise errors.rebuild(reply.failure.kind, f"{name}: {reply.failure.message}")
        try:
            return method.parse_reply(reply.content)
        except DecodeError:
            raise errors.DataError(f"{name} sent a malformed reply.") from None

    def on_reply(self, reply: wire.LinkReply) -> None:
        if answer := self.awaited.pop(reply.id, None):
            answer.set_result(reply)

    def on_call(self, call: wire.LinkCall) -> None:
        method = _BY_NAME.get(call.method)
        if method is None or method not in self._handlers:
            self._refuse(call, errors.ClusterError("It does not know that call: upgrade edgenode there."))
        elif self._answering >= limits.LINK_MAX_CALLS:
            self._refuse(call, errors.UnavailableError("It is answering too many calls."))
        else:
            request = method.parse_request(call.request)
            self._answering += 1
            self._tasks.start(self._answer(call, method, request))

    async def close(self) -> None:
        while self.awaited:
            self.awaited.popitem()[1].set_result(None)
        await self._tasks.cancel()

    async def _answer(self, call: wire.LinkCall, method: rpc.Rpc, request: Any) -> None:
        try:
            content = (await self._handlers[method](request, None, self._peer)).SerializeToString()
        except errors.EdgenodeError as error:
            self._refuse(call, error)
        except Exception as error:
            _log.exception("a call of %s failed", self._peer.name)
            self._refuse(call, errors.EdgenodeError(f"It failed ({error!r}): see its log."))
        else:
            # A small attachment, such as a camera's settings, does not wait for pictures.
            is_small = len(content) < self._frames.pacer.piece_bytes
            self._reply(
                Lane.DATA if is_small else _LANES[method], wire.LinkReply(id=call.id, content=content)
            )
        finally:
            self._answering -= 1

    def _refuse(self, call: wire.LinkCall, error: errors.EdgenodeError) -> None:
        failure = node_pb2.Failure(kind=type(error).__name__, message=str(error))
        self._reply(Lane.URGENT, wire.LinkReply(id=call.id, failure=failure))

    def _reply(self, lane: Lane, reply: wire.LinkReply) -> None:
        self._frames.send(lane, QueuedMessage(wire.Frame(replies=[reply]).SerializeToString()))
