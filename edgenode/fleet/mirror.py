"""This folder's copy of the nodes' records, and the calls that read and write theirs."""

import asyncio
import math
import os
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from edgenode import limits
from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.errors import ClusterError, DeadlineError, EdgenodeError, UnavailableError
from edgenode.membership import ADMIN, CLIENT, COORDINATOR, NODE
from edgenode.problems import Problems
from edgenode.records.pull import RecordPuller, download
from edgenode.records.record import Record, RecordAuthor, RecordDraft
from edgenode.records.store import RecordStore
from edgenode.watch.archive import AlertArchive
from edgenode.wire import fleet_pb2 as wire

_SILENT_WAIT_S = 0.5
_REACH_KNOWN_S = 10.0
T = TypeVar("T")


def run_apart(work: Coroutine[Any, Any, T]) -> T:
    """In a thread, since the caller's own may have an event loop running, as in Jupyter."""
    with closing(work), ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()


class FleetMirror:
    """Only what is new crosses a link, and what was learnt can be read while every node is down."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        with ExitStack() as stack:
            session = self.session = stack.enter_context(
                closing(Session(directory, (ADMIN, NODE, CLIENT, COORDINATOR)))
            )
            folder = self.folder = session.folder
            self.is_admin = folder.key_file(ADMIN).exists()
            # The member that this folder's own watchers run as, unless it was removed.
            self.watcher: str | None = None
            with suppress(ClusterError):
                self.watcher = RecordAuthor(folder, session.membership).member.name
            if os.access(folder.path, os.W_OK):
                self.store = RecordStore(folder.path)
                with suppress(EdgenodeError):
                    AlertArchive(folder, Problems(session.name)).catch_up_all()
            else:
                self.store = RecordStore(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            self._threads = ThreadPoolExecutor(2 * limits.NODES_MAX, "edgenode-fleet")
            stack.callback(self._threads.shutdown, wait=False)
            self.close = stack.pop_all().close
        # For each node that could not be read at the last refresh, why not.
        self.unreachable: dict[str, str] = {}
        self._refreshing = threading.Lock()
        self._refreshed_s = -math.inf
        # Those that are under way to nodes which did not answer.
        self._greetings: dict[str, Future[Any]] = {}

    @property
    def reachable(self) -> list[str]:
        return [each for each in self.session.node_names() if each not in self.unreachable]

    def refresh(self) -> None:
        asked_s = time.monotonic()
        with self._refreshing:
            if self._refreshed_s > asked_s:  # Another thread's began after this call.
                return
            self._refreshed_s, membership = time.monotonic(), self.session.membership
            failures = run_apart(self._pull(self.session.node_names()))
            if self.session.membership is not membership:
                failures = run_apart(self._pull(self.session.node_names()))
            self.unreachable = {
                name: failures[name] for name in self.session.node_names() if name in failures
            }

    def ask_all(self, method: rpc.Rpc, request: Any, timeout_s: float) -> dict[str, Any]:
        """Each reachable node's answer, or its EdgenodeError."""
        return run_apart(
            self._on_each(self.reachable, lambda node: self._call(node, method, request, timeout_s))
        )

    def attachment(self, record: Record, name: str) -> bytes | None:
        """From any node that has it, and then kept. Raises if its own node refuses it."""
        if name not in record.body.attachments or name in self.store.attachment_names(record):
            return self.store.attachment(record, name)
        # Or each picture would wait in turn for a device that has died since.
        if time.monotonic() - self._refreshed_s > _REACH_KNOWN_S:
            self.refresh()
        # The nearest first, since the device that took the picture may be on a slow and metered link.
        for node in sorted(
            self.reachable, key=lambda each: (self.session.delay_s(each), each != record.body.owner)
        ):
            if name in self.store.attachment_names(record):
                break
            with suppress(UnavailableError, DeadlineError, *([ClusterError] if record.body.shared else [])):
                run_apart(download(self.store, record, [name], partial(self._call, node)))
        return self.store.attachment(record, name)

    def put(self, drafts: Sequence[RecordDraft], first: str | None = None) -> None:
        """As the admin. `first` must take them before any other node is given them, and otherwise some node."""
        self.require_admin()
        author = RecordAuthor(self.folder, self.session.membership, ADMIN)
        records = [author.sign(each, self.store.find(each.owner, each.subject, each.kind)) for each in drafts]
        uploads = [
            wire.RecordUpload(record=record.signed, attachments=draft.attachments)
            for record, draft in zip(records, drafts, strict=True)
        ]
        self.require_node()
        failures = []
        for node in [first] if first else sorted(self.reachable, key=lambda each: each != drafts[0].owner):
            try:
                self.session.call(
                    rpc.PUT_RECORDS, node, wire.RecordUploads(uploads=uploads), limits.ATTACHMENT_TIMEOUT_S
                )
            except EdgenodeError as error:
                failures.append(error)
            else:
                return self.store.add([(each, {}) for each in records])
        raise failures[0]

    def require_node(self) -> None:
        if not self.reachable:
            cause = next(iter(self.unreachable.values()))
            raise UnavailableError(
                f"No node answers: start them with `edgenode up` or `edgenode run`. {cause}"
            )

    def require_admin(self) -> None:
        self.folder.identity(ADMIN)

    async def _greet(self, node: str) -> Any:
        """A node that was silent last time is hardly waited for, or a dead tower would delay its own alert."""
        earlier = self._greetings.pop(node, None)
        is_usable = earlier and not (earlier.done() and earlier.exception())
        greeting = earlier if earlier and is_usable else self.session.greet(node)
        await asyncio.to_thread(wait, [greeting], _SILENT_WAIT_S if node in self.unreachable else None)
        if not greeting.done():
            self._greetings[node] = greeting
            raise DeadlineError(f"{node} did not answer in time.")
        return greeting.result()

    async def _call(self, node: str, method: rpc.Rpc, request: Any, timeout_s: float) -> Any:
        return await asyncio.wrap_future(
            self._threads.submit(self.session.call, method, node, request, timeout_s)
        )

    async def _on_each(self, nodes: Sequence[str], work: Callable[[str], Awaitable[Any]]) -> dict[str, Any]:
        async def attempt(node: str) -> Any:
            try:
                return await work(node)
            except EdgenodeError as error:
                return error

        return dict(zip(nodes, await asyncio.gather(*map(attempt, nodes)), strict=True))

    async def _pull(self, nodes: Sequence[str]) -> dict[str, str]:
        session = self.session
        puller = RecordPuller(self.store, lambda: session.cluster.epochs)

        async def pull(node: str) -> None:
            greeting = await self._greet(node)
            session.note_greeting(node, greeting)
            await asyncio.to_thread(session.follow, node, greeting.hints.epoch)
            await puller.pull(f"reader {node}", partial(self._call, node))

        return {node: str(error) for node, error in (await self._on_each(nodes, pull)).items() if error}
