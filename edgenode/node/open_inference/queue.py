"""Joins Open Inference Protocol requests that arrive together into one query, as the SDK does for itself."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field

from edgenode import limits
from edgenode.consensus import Verifier
from edgenode.errors import EdgenodeError, UsageError, rebuild
from edgenode.images import shrink
from edgenode.node.open_inference.request import InferSpec, read_images, read_plan
from edgenode.node.open_inference.response import Answers
from edgenode.node.services.classify import ClassifyService, check_query
from edgenode.node.state import Node
from edgenode.options import CONSENSUS
from edgenode.serving.quota import Quota
from edgenode.wire import inference_pb2 as oip
from edgenode.wire import node_pb2 as wire

# An error is a value, so that one whose caller has gone is not logged as never retrieved.
Outcome = asyncio.Future[oip.ModelInferResponse | EdgenodeError]

# gRPC hands over requests that it already holds one at a time, some turns of the event loop apart.
# A group closes after this many turns without one. An idle turn takes microseconds, and a caller who
# sends one request at a time is spared most of them.
_QUIET_TURNS_ALONE, _QUIET_TURNS_CROWDED = 8, 24

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Group:
    plan: InferSpec
    quota: Quota
    timeout_ms: int
    arrived: float
    images: list[bytes] = field(default_factory=list)
    size: int = 0
    # Each request's id, where its images end, and where its response goes.
    requests: list[tuple[str, int, Outcome]] = field(default_factory=list)


class InferenceQueue:
    def __init__(self, node: Node, classify: ClassifyService) -> None:
        self._node = node
        self._classify = classify
        self._loop = asyncio.get_running_loop()
        self._quotas: dict[str, Quota] = defaultdict(lambda: Quota(node.quota))
        self._open: dict[tuple[InferSpec, Quota, int], _Group] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._quiet_turns = _QUIET_TURNS_ALONE
        self._follow_epoch()

    def submit(self, request: oip.ModelInferRequest, caller: str, remaining_s: float | None) -> Outcome:
        """Raises if the request is malformed, or if its caller's share of the node's queue is full."""
        plan, images, request_id = read_plan(request), read_images(request), request.id
        if plan.request_id and len(images) > 1:
            raise UsageError("A request id names one decision: send one image with it.")
        if len(request_id) > limits.REQUEST_ID_MAX_CHARACTERS:
            raise UsageError(f"A request's id has at most {limits.REQUEST_ID_MAX_CHARACTERS} characters.")
        quota, size = self._quotas[caller], sum(map(len, images))
        quota.take(len(images), size)
        timeout_ms = plan.timeout_ms or (0 if remaining_s is None else _coarse_ms(remaining_s))
        key = (plan, quota, timeout_ms)
        group = self._open.get(key)
        if group is None or plan.request_id or len(group.images) + len(images) > self._room:
            group = self._open[key] = _Group(*key, time.monotonic())
            task = self._loop.create_task(self._run(group))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        group.images += images
        group.size += size
        outcome: Outcome = self._loop.create_future()
        group.requests.append((request_id, len(group.images), outcome))
        return outcome

    @property
    def _room(self) -> int:
        return self._node.hints.query_images

    def _follow_epoch(self) -> None:
        self._membership = self._node.membership
        self._columns = {label: column for column, label in enumerate(self._membership.classes)}
        self._verifier = Verifier(self._node.cluster.epochs)

    async def _run(self, group: _Group) -> None:
        quiet = 0
        while quiet < self._quiet_turns and (count := len(group.images)) < self._room:
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(group.images) == count else 0
        self._quiet_turns = _QUIET_TURNS_CROWDED if len(group.requests) > 1 else _QUIET_TURNS_ALONE
        key = (group.plan, group.quota, group.timeout_ms)
        if self._open.get(key) is group:
            del self._open[key]
        answers: Answers | EdgenodeError
        try:
            answers = await self._answer(group)
        except EdgenodeError as error:
            answers = error
        except Exception as error:  # Whatever it was, the callers must not wait for ever.
            _log.exception("an inference request failed")
            answers = EdgenodeError(f"{self._node.name} failed ({error!r}): see its log.")
        finally:
            group.quota.release(len(group.images), group.size)
        start = 0
        for request_id, end, outcome in group.requests:
            if not outcome.done():
                outcome.set_result(
                    answers.response(request_id, start, end) if isinstance(answers, Answers) else answers
                )
            start = end

    async def _answer(self, group: _Group) -> Answers:
        plan, images = group.plan, group.images
        query = wire.Query(options=plan.options, timeout_ms=group.timeout_ms)
        check_query(query, len(images))
        if plan.mode == CONSENSUS:
            query.request_ids.extend(plan.request_id or secrets.token_hex(12) for _ in images)
            if max(map(len, images)) > shrink.UNSHRUNK_MAX_BYTES:
                images, digests = await asyncio.to_thread(_ballots, images, self._node.spec)
            else:
                images, digests = _ballots(images, self._node.spec)
            query.original_digests.extend(digests)
        classes = self._node.membership.classes
        reply = await self._classify.reply_to(query, images, group.quota, group.arrived)
        if reply.HasField("failure"):
            raise rebuild(reply.failure.kind, reply.failure.message)
        if self._membership is not self._node.membership:
            self._follow_epoch()
            if classes != self._membership.classes:
                raise EdgenodeError("The cluster's classes changed during the request: send it again.")
        answers = Answers(plan, reply, len(images), self._columns)
        if plan.mode == CONSENSUS:
            answers.read_certificates(self._verifier)
        return answers


def _coarse_ms(seconds: float) -> int:
    """Rounded down by at most a sixteenth, so that calls with like deadlines can share a query."""
    milliseconds = max(1, int(1000 * min(seconds, limits.TIMEOUT_MAX_S)))
    spare_bits = max(0, milliseconds.bit_length() - 5)
    return milliseconds >> spare_bits << spare_bits


def _ballots(images: list[bytes], spec: shrink.InputSpec) -> tuple[list[bytes], list[bytes]]:
    """What the voters see, and the digests of the originals, so that `verify --image` takes the caller's file."""
    return shrink.shrink_readable(images, spec.for_a_vote()), [
        hashlib.sha256(image).digest() for image in images
    ]
