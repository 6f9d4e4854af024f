"""The Classify stream: queries in, replies out."""

import asyncio
import logging
import time
from collections.abc import Hashable, Sequence
from typing import Any

import grpc
import numpy as np

from edgenode import limits
from edgenode.cluster import rpc
from edgenode.cluster.send_queue import SendQueue
from edgenode.cluster.server import Context, Handler
from edgenode.errors import EdgenodeError, UsageError
from edgenode.fusion.combine import top_classes
from edgenode.inference.origin import Origin, Work
from edgenode.membership import Member
from edgenode.node.services.voting import VotingService
from edgenode.node.state import Node
from edgenode.options import CONSENSUS, DEFAULT_TIMEOUT_S, DEFAULT_TOP, check_options, check_timeout
from edgenode.serving.quota import Quota
from edgenode.wire import node_pb2 as wire

_log = logging.getLogger(__name__)


class ClassifyService:
    def __init__(self, node: Node, voting: VotingService) -> None:
        self._voting = voting
        self._node = node
        self._origin = Origin(node)

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {rpc.CLASSIFY: self._classify}

    async def _classify(self, _: Any, context: Context, caller: Member) -> None:
        send_queue, quota = SendQueue(), Quota(self._node.quota)
        tasks: set[asyncio.Task[None]] = set()
        writer = asyncio.create_task(send_queue.drain(context.write))

        advised = None

        def send(reply: wire.Reply) -> None:
            nonlocal advised
            if advised is not self._node.hints:
                advised = self._node.hints
                reply.hints.CopyFrom(advised)
            send_queue.put(wire.Replies(replies=[reply]).SerializeToString())

        async def answer(query: wire.Query, images: Sequence[bytes], size: int, arrived: float) -> None:
            try:
                send(await self.reply_to(query, images, quota, arrived))
            finally:
                quota.release(len(images), size)

        try:
            while (message := await context.read()) is not grpc.aio.EOF:
                arrived = time.monotonic()
                for query in message.queries:
                    images = query.images[:]
                    size = sum(map(len, images))
                    try:
                        check_query(query, len(images))
                        quota.take(len(images), size)
                    except EdgenodeError as error:
                        send(wire.Reply(id=query.id, failure=as_failure(error)))
                        continue
                    task = asyncio.create_task(answer(query, images, size, arrived))
                    tasks.add(task)
                    task.add_done_callback(tasks.discard)
            await asyncio.gather(*tasks)
            await send_queue.flush()
        finally:
            writer.cancel()

    async def reply_to(
        self, query: wire.Query, images: Sequence[bytes], caller: Hashable, arrived: float
    ) -> wire.Reply:
        node = self._node
        reply = wire.Reply(id=query.id)
        try:
            deadline = arrived + (query.timeout_ms / 1000 or DEFAULT_TIMEOUT_S)
            if query.options.mode == CONSENSUS:
                _add_certificates(await self._voting.decide(query, images, deadline), reply)
            else:
                is_reduced = query.HasField("reduced_for")
                if is_reduced and not _suffices(query.reduced_for, node.hints.spec):
                    return wire.Reply(id=query.id, outdated=True, hints=node.hints)
                work = Work(caller, node.require_model(), images, query.options, deadline, is_reduced)
                await self._fuse(work, reply)
        except EdgenodeError as error:
            reply.failure.CopyFrom(as_failure(error))
        except Exception as error:
            _log.exception("a query failed")
            reply.failure.CopyFrom(as_failure(EdgenodeError(f"{node.name} failed ({error!r}): see its log.")))
        failed = len(images) if reply.HasField("failure") else len(reply.failures)
        node.tallies[query.options.mode].record(len(images), failed, time.monotonic() - arrived)
        return reply

    async def _fuse(self, work: Work, reply: wire.Reply) -> None:
        classes, options = work.served.classes, work.options
        top = min(options.top or DEFAULT_TOP, len(classes))
        if len(work.images) * (len(classes) if options.probabilities else top) > limits.REPLY_MAX_VALUES:
            raise UsageError(
                f"A reply holds at most {limits.REPLY_MAX_VALUES:,} probabilities: send fewer images."
            )
        outcome = await self._origin.answer(work)
        probabilities = outcome.scores.probabilities
        indices, values = top_classes(probabilities, top)
        reply.top_labels.extend(classes[indices.ravel()].tolist())
        reply.top_probabilities.extend(values.ravel().tolist())
        reply.nodes.extend(outcome.nodes)
        reply.node_counts.extend(outcome.node_counts)
        reply.missing.extend(outcome.missing)
        reply.missing_counts.extend(outcome.missing_counts)
        reply.stages.extend(outcome.stages)
        reply.stage_ends.extend(outcome.stage_ends)
        if options.probabilities:
            reply.probabilities = probabilities.astype(np.dtype("<f4"), copy=False).tobytes()
        for place, error in outcome.scores.unreadable.items():
            reply.failures[place].CopyFrom(as_failure(error))


def _suffices(sent: wire.InputSpec, needed: wire.InputSpec) -> bool:
    return sent == needed if sent.HasField("geometry") else sent.short_side >= needed.short_side


def _add_certificates(outcomes: Sequence[bytes | EdgenodeError], reply: wire.Reply) -> None:
    reply.certificates.extend([each if isinstance(each, bytes) else b"" for each in outcomes])
    for place, each in enumerate(outcomes):
        if not isinstance(each, bytes):
            reply.failures[place].CopyFrom(as_failure(each))


def as_failure(error: EdgenodeError) -> wire.Failure:
    return wire.Failure(kind=type(error).__name__, message=str(error))


def check_query(query: wire.Query, image_count: int) -> None:
    if not 1 <= image_count <= limits.QUERY_MAX_IMAGES:
        raise UsageError(f"A query holds 1 to {limits.QUERY_MAX_IMAGES} images, not {image_count}.")
    options = query.options
    parallel = options.parallel if options.HasField("parallel") else None
    threshold = options.threshold if options.HasField("threshold") else None
    check_options(options.mode, options.rule, options.top or DEFAULT_TOP, parallel, threshold, options.tta)
    check_timeout(query.timeout_ms / 1000 or DEFAULT_TIMEOUT_S)
