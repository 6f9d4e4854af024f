"""The coordinator's gRPC service. It runs on a thread of its own, so learners are heard while the model is busy."""

from __future__ import annotations

import asyncio
import contextlib
import mmap
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import uvloop

from coordinator.turns import TransferLimiter
from coordinator.versions import WeightVersions
from edgenode import limits
from edgenode.cluster import rpc
from edgenode.cluster.folder import TlsIdentity
from edgenode.cluster.server import AuthorizingServer, Context, Handler
from edgenode.errors import DataError, DeadlineError, OverloadedError, UsageError
from edgenode.learning import chunks
from edgenode.learning.array_file import FileContent
from edgenode.membership import Member, Membership
from edgenode.wire import training_pb2 as wire

# A second attempt may begin before the first one's connection is known to be dead.
_ATTEMPTS_AT_ONCE_MAX = 2
_POLL_S = 0.2
# What a learner may send before its turn. gRPC opens the window to a whole chunk once one is being read.
_READ_AHEAD_BYTES = 128 * limits.KIB


@dataclass(eq=False)
class TaskAssignment:
    learner: str
    task: wire.TrainingTask
    deadline: float
    reply_max_bytes: int
    # In both directions, with any attempt that broke off.
    carried_bytes: int = 0
    attempts: int = 0
    # These are set when it ends. The reply is a mapped file, which takes no memory until it is read.
    report: wire.TaskReport = field(default_factory=wire.TaskReport)
    send_s: float = 0.0
    reply: FileContent = b""

    def take_reply(self) -> FileContent:
        reply, self.reply = self.reply, b""
        return reply


@dataclass(eq=False)
class _TaskStream:
    info: wire.LearnerInfo
    wake: asyncio.Event


class TrainingServer:
    def __init__(self, versions: WeightVersions, spool: Path) -> None:
        self._versions, self._spool = versions, spool
        self._loop = uvloop.new_event_loop()
        self._limiter = TransferLimiter()
        self._server: AuthorizingServer | None = None
        # Guards all that follows.
        self._changed = threading.Condition()
        self._streams: dict[str, _TaskStream] = {}
        self._left_at: dict[str, float] = {}
        self._open: dict[str, TaskAssignment] = {}
        self._ended: deque[TaskAssignment] = deque()

    @contextlib.contextmanager
    def serving(self, address: str, identity: TlsIdentity, membership: Membership) -> Iterator[None]:
        async def start_server() -> AuthorizingServer:
            handlers: dict[rpc.Rpc, Handler] = {
                chunks.ENLIST: self._enlist,
                chunks.FETCH_WEIGHTS: self._fetch_weights,
                chunks.SUBMIT: self._submit,
            }
            server = AuthorizingServer(address, identity, membership, handlers, _READ_AHEAD_BYTES)
            await server.start()
            return server

        thread = threading.Thread(target=self._loop.run_forever, name="server", daemon=True)
        thread.start()
        try:
            server = self._server = self._on_loop(start_server())
            try:
                yield
            finally:
                self._on_loop(server.stop())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.close()

    def admit(self, membership: Membership) -> None:
        if self._server:
            self._loop.call_soon_threadsafe(self._server.set_membership, membership)

    def connected(self) -> dict[str, wire.LearnerInfo]:
        with self._changed:
            return {name: line.info for name, line in self._streams.items()}

    def wait_for_change(self) -> None:
        with self._changed:
            self._changed.wait(_POLL_S)

    def exchange(
        self, assignments: Sequence[TaskAssignment], grace_s: float, has_minimum: Callable[[], bool]
    ) -> Iterator[TaskAssignment]:
        """Hands out the tasks, and yields each once it has ended: with a reply, or with `report.problem`.

        A learner that is gone for `grace_s` is given up early, but only if the round can do without it.
        """
        with self._changed:
            self._open = {each.learner: each for each in assignments}
            for name in self._open.keys() & self._streams.keys():
                self._loop.call_soon_threadsafe(self._streams[name].wake.set)
        return (self._next_to_end(grace_s, has_minimum()) for _ in assignments)

    def _next_to_end(self, grace_s: float, has_minimum: bool) -> TaskAssignment:
        with self._changed:
            while not self._ended:
                self._give_up_on_absent(grace_s, has_minimum)
                if not self._ended:
                    self._changed.wait(_POLL_S)
            return self._ended.popleft()

    def _give_up_on_absent(self, grace_s: float, has_minimum: bool) -> None:
        now = time.monotonic()
        for name, assignment in list(self._open.items()):
            gone = name not in self._streams and not assignment.attempts
            if now >= assignment.deadline or (gone and has_minimum and now >= self._left_at[name] + grace_s):
                problem = "It dropped out." if gone else "It missed the deadline."
                self._end(assignment, wire.TaskReport(problem=problem))

    def _end(self, assignment: TaskAssignment, report: wire.TaskReport, reply: FileContent = b"") -> None:
        with self._changed:
            self._assignment_of(assignment.learner, assignment.task.id)
            assignment.report, assignment.reply = report, reply
            self._ended.append(self._open.pop(assignment.learner))
            self._changed.notify_all()

    def _assignment_of(self, learner: str, task: bytes) -> TaskAssignment:
        assignment = self._open.get(learner)
        if assignment is None or assignment.task.id != task:
            raise DeadlineError("That task is over.")
        return assignment

    async def _enlist(self, info: wire.LearnerInfo, context: Context, caller: Member) -> None:
        if info.protocol != rpc.PROTOCOL:
            raise UsageError(
                f"It speaks protocol {rpc.PROTOCOL} and this learner {info.protocol}: upgrade the older."
            )
        name, line = caller.name, _TaskStream(info, asyncio.Event())
        with self._changed:
            if name in self._streams:
                self._streams[name].wake.set()
            self._streams[name] = line
            self._changed.notify_all()
        try:
            while self._streams.get(name) is line:
                line.wake.clear()
                if assignment := self._open.get(name):
                    assignment.task.seconds_left = assignment.deadline - time.monotonic()
                    assignment.carried_bytes += assignment.task.ByteSize()
                    await context.write(assignment.task)
                await line.wake.wait()
        finally:
            with self._changed:
                if self._streams.get(name) is line:
                    del self._streams[name]
                    self._left_at[name] = time.monotonic()

    async def _fetch_weights(self, request: wire.WeightsRequest, context: Context, caller: Member) -> None:
        assignment = self._assignment_of(caller.name, request.task)
        for message in self._versions.chunks_since(request.version_held):
            async with self._limiter.take():
                await context.write(message)
            assignment.carried_bytes += len(message)

    async def _submit(self, _: object, context: Context, caller: Member) -> wire.FileReceipt:
        async def read() -> Any:
            async with self._limiter.take():
                return await context.read()

        first, started = await context.read() or wire.FileChunk(), time.monotonic()
        assignment = self._assignment_of(caller.name, first.report.task)
        if assignment.attempts >= _ATTEMPTS_AT_ONCE_MAX:
            raise OverloadedError("This reply is already being received.")
        first.report.problem = first.report.problem[: limits.PROBLEM_MAX_CHARACTERS]
        assignment.attempts += 1
        assignment.carried_bytes += first.ByteSize()
        try:
            with tempfile.TemporaryFile(dir=self._spool) as file:

                def write(content: bytes) -> None:
                    assignment.carried_bytes += file.write(content)

                await chunks.receive(first, read, write, assignment.reply_max_bytes)
                file.flush()
                reply = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if first.size else b""
            assignment.send_s = time.monotonic() - started
            self._end(assignment, first.report, reply)
        except (DataError, OSError) as error:
            self._end(assignment, wire.TaskReport(problem=f"Its reply was not taken: {error}"))
            raise DataError(str(error)) from None
        finally:
            assignment.attempts -= 1
        return wire.FileReceipt()

    def _on_loop(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
