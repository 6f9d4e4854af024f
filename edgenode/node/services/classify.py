"""The Classify stream: queries in, replies out. The query's mode does the work."""

import asyncio
import logging
import time
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc

from edgenode import limits
from edgenode.background import BackgroundTasks
from edgenode.cluster import rpc
from edgenode.cluster.send_queue import SendQueue
from edgenode.cluster.server import Context, Handler
from edgenode.errors import EdgenodeError, UsageError
from edgenode.inference import DEFAULT_TIMEOUT_S
from edgenode.inference.modes import MODES
from edgenode.inference.options import read_options
from edgenode.inference.origin import ImageQuery, Origin
from edgenode.inference.request import Options, as_failure, check_image_count, check_timeout
from edgenode.membership import Member
from edgenode.serving.batcher import Quota
from edgenode.wire import node_pb2 as wire

LATENCY_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_EXTENSION_MIN_S = 1.0
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class ModeCounters:
    """How many images a node has answered in one mode as their origin, and how quickly, for the metrics."""

    images: int = 0
    failed: int = 0
    seconds: float = 0.0
    # One for each of LATENCY_BOUNDS_S, and one for anything slower. Not cumulative.
    buckets: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_S) + 1))

    def record(self, images: int, failed: int, seconds: float) -> None:
        self.images += images
        self.failed += failed
        self.seconds += seconds * images
        self.buckets[bisect_left(LATENCY_BOUNDS_S, seconds)] += images


class ClassifyService:
    """Serves clients' Classify streams: it checks each query, charges it to a quota and hands it to its mode."""

    def __init__(self, origin: Origin) -> None:
        self.counters = {name: ModeCounters() for name in MODES}
        self._origin = origin

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {rpc.CLASSIFY: self._classify}

    async def _classify(self, _: Any, context: Context, caller: Member) -> None:
        tasks, replies, quota = BackgroundTasks(), SendQueue(), Quota(self._origin.host.quota)
        writer = asyncio.create_task(replies.drain(context.write))
        hinted = None

        def send(query_id: int, reply: wire.Reply) -> None:
            nonlocal hinted
            reply.id = query_id
            if hinted is not self._origin.hints:
                hinted = self._origin.hints
                reply.hints.CopyFrom(hinted)
            replies.put(wire.Replies(replies=[reply]).SerializeToString())

        async def answer(
            query: wire.Query, options: Options, images: list[bytes], size: int, at: float
        ) -> None:
            try:
                send(query.id, await self.reply_to(query, options, images, caller.name, quota, at))
            finally:
                quota.release(len(images), size)

        try:
            while (message := await context.read()) is not grpc.aio.EOF:
                arrived = time.monotonic()
                for query in message.queries:
                    images = query.images[:]
                    size = sum(map(len, images))
                    try:
                        check_image_count(len(images))
                        options = read_options(query.options.SerializeToString())
                        _require_signed(query, options)
                        check_timeout(query.timeout_ms / 1000 or DEFAULT_TIMEOUT_S)
                        quota.take(len(images), size)
                    except EdgenodeError as error:
                        send(query.id, wire.Reply(failure=as_failure(error)))
                        continue
                    if query.extensible and (extended_ms := self._extend(query, options, size)):
                        send(query.id, wire.Reply(extended_ms=extended_ms))
                    tasks.start(answer(query, options, images, size, arrived))
            await tasks.wait()
            await replies.flush()
        finally:
            writer.cancel()

    def _extend(self, query: wire.Query, options: Options, size: int) -> int:
        """Adds to a default timeout what slow links need, and gives that in milliseconds."""
        origin = self._origin
        allowance_s = min(origin.peers.allowance_s(size), limits.TIMEOUT_EXTENSION_MAX_S)
        # More time is of no use to a request that lacks its quorum.
        is_of_use = allowance_s >= _EXTENSION_MIN_S and (
            options.mode.is_ready(origin) or any(each.is_stalled for each in origin.peers.links.values())
        )
        extended_ms = int(1000 * allowance_s) if is_of_use else 0
        query.timeout_ms = (query.timeout_ms or int(1000 * DEFAULT_TIMEOUT_S)) + extended_ms
        return extended_ms

    async def reply_to(
        self,
        query: wire.Query,
        options: Options,
        images: Sequence[bytes],
        member: str,
        caller: Hashable,
        arrived: float,
    ) -> wire.Reply:
        if not query.timeout_ms:
            self._extend(query, options, sum(map(len, images)))
        origin, deadline = self._origin, arrived + query.timeout_ms / 1000
        try:
            reply = await options.mode.answer(
                origin, ImageQuery(query, options.message, images, member, caller, deadline)
            )
        except EdgenodeError as error:
            reply = wire.Reply(failure=as_failure(error))
        except Exception as error:
            _log.exception("a query failed")
            reply = wire.Reply(
                failure=as_failure(EdgenodeError(f"{origin.name} failed ({error!r}): see its log."))
            )
        if not reply.outdated:
            failed = len(images) if reply.HasField("failure") else len(reply.failures)
            self.counters[options.mode.name].record(len(images), failed, time.monotonic() - arrived)
        return reply


def _require_signed(query: wire.Query, options: Options) -> None:
    """Only an old SDK sends no signature here. It could not read the answer, and would ask every node in turn."""
    if options.mode.is_certified and not query.authorization:
        raise UsageError("This client's consensus is older than the node's: upgrade edgenode on the client.")
