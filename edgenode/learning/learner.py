"""Keeps a node connected to the coordinator. Until there is work, it imports neither numpy nor torch."""

import asyncio
import contextlib
import logging
import time
from dataclasses import replace
from typing import TYPE_CHECKING

import grpc

from edgenode import limits
from edgenode.cluster import addresses, rpc, transport
from edgenode.cluster.folder import Folder
from edgenode.cluster.server import AuthorizingServer
from edgenode.errors import ClusterError, EdgenodeError, UnavailableError
from edgenode.learning import chunks
from edgenode.learning.edge import EdgeUploads
from edgenode.membership import COORDINATOR, NODE, Member
from edgenode.records.events import MarkNote
from edgenode.records.record import MARK
from edgenode.records.store import RecordStore
from edgenode.settings.learner import LearnerSettings
from edgenode.wire import training_pb2 as wire

if TYPE_CHECKING:
    from edgenode.learning.local_trainer import LocalTrainer

_POLL_S = 1.0
_REFUSED_RETRY_S = 30.0
_RESTART_WHEN_IDLE_S = 300.0
_log = logging.getLogger(__name__)


class Learner:
    """A node's part in training: it dials the coordinator and runs its tasks, one at a time."""

    def __init__(self, folder: Folder, settings: LearnerSettings, listen: str | None, poison: bool) -> None:
        self._folder, self._settings, self._listen, self._poison = folder, settings, listen, poison
        self._identity = folder.identity(NODE)
        self._read_at = folder.cluster_file.stat().st_mtime_ns
        self._cluster = folder.read_cluster()
        self._uploads = EdgeUploads()
        self._trainer: LocalTrainer | None = None
        self._task_id = b""
        self._running: asyncio.Task[None] | None = None
        self._needed_at = time.monotonic()

    async def run(self) -> None:
        """Returns once the work has been over for a while, so that a fresh process can give torch's memory back."""
        async with contextlib.AsyncExitStack() as running:
            if server := self._edge_server():
                await server.start()
                running.push_async_callback(server.stop)
            while not self._should_restart():
                coordinators = self._coordinators()
                following = asyncio.create_task(self._follow_coordinator(coordinators))
                try:
                    while coordinators == self._coordinators() and not self._should_restart():
                        await asyncio.wait([following], timeout=_POLL_S)
                        if following.done():
                            following.result()
                        if self._reread_cluster() and server:
                            server.set_membership(self._cluster.membership)
                finally:
                    following.cancel()
                    await asyncio.wait([following])

    def _should_restart(self) -> bool:
        return self._trainer is not None and time.monotonic() > self._needed_at + _RESTART_WHEN_IDLE_S

    def _coordinators(self) -> list[Member]:
        return [member for member in self._cluster.membership.members if member.role == COORDINATOR]

    def _reread_cluster(self) -> bool:
        """The daemon keeps the file current."""
        changed_at = self._folder.cluster_file.stat().st_mtime_ns
        if changed_at == self._read_at:
            return False
        self._read_at, self._cluster = changed_at, self._folder.read_cluster()
        return True

    def _edge_server(self) -> AuthorizingServer | None:
        if self._settings.edge_port is None:
            return None
        membership = self._cluster.membership
        if not (own := membership.by_certificate.get(self._identity.certificate)):
            raise ClusterError("This node is not on the cluster's membership list.")
        host = addresses.split(self._listen or self._cluster.addresses[own.name])[0]
        address = addresses.join(host, self._settings.edge_port)
        return AuthorizingServer(address, self._identity, membership, {chunks.UPLOAD: self._uploads.receive})

    async def _follow_coordinator(self, coordinators: list[Member]) -> None:
        if not coordinators:
            _log.warning(
                "The cluster has no coordinator: add one with `edgenode invite NAME --role coordinator`."
            )
            await asyncio.Future()
        # Whichever of the listed coordinators answers at that address is trusted, and no other member.
        trusted = replace(coordinators[0], certificate=b"".join(each.certificate for each in coordinators))
        address = self._settings.coordinator
        async with transport.open_async_channel(address, trusted, self._identity) as channel:
            try:
                while True:
                    await asyncio.sleep(await self._enlist(channel))
            finally:
                self._abandon_task()

    async def _enlist(self, channel: grpc.aio.Channel) -> float:
        """A stream opens by saying whether there are images, so the first mark, or the loss of the last, ends it."""
        has_images = await self._has_images()
        taking = asyncio.create_task(self._take_tasks(channel, has_images))
        try:
            while has_images == await self._has_images():
                if (await asyncio.wait([taking], timeout=_POLL_S))[0]:
                    return taking.result()
            return 0.0
        finally:
            taking.cancel()

    async def _has_images(self) -> bool:
        return self._settings.data is not None or await asyncio.to_thread(self._has_marks)

    def _has_marks(self) -> bool:
        own = self._cluster.membership.by_certificate.get(self._identity.certificate)
        try:
            marks = RecordStore(self._folder.path).of_kinds(MARK, owner=own.name) if own else []
        except EdgenodeError:  # The node itself reports a store that cannot be read.
            return False
        return any(each.read(MarkNote) for each in marks)

    async def _take_tasks(self, channel: grpc.aio.Channel, has_images: bool) -> float:
        """Follows one stream to its end, and gives the time to wait before opening the next."""
        settings = self._settings
        info = wire.LearnerInfo(
            protocol=rpc.PROTOCOL,
            has_images=has_images,
            share_images_with=settings.share_images_with,
            access_edge=settings.access_edge,
            regional_edge=settings.regional_edge,
            edge_port=settings.edge_port,
        )
        try:
            async for task in chunks.ENLIST.on(channel)(info, wait_for_ready=True):
                if task.id != self._task_id:
                    self._start_task(task, channel)
        except grpc.aio.AioRpcError as error:
            failure = rpc.translate(error, "The coordinator")
            if not isinstance(failure, UnavailableError):
                _log.warning("%s", failure)
                return _REFUSED_RETRY_S
        return _POLL_S / 10

    def _start_task(self, task: wire.TrainingTask, channel: grpc.aio.Channel) -> None:
        from edgenode.learning.local_trainer import LocalTrainer
        from edgenode.learning.task_runner import TaskRunner

        self._abandon_task()
        if self._trainer is None or self._trainer.run != task.run:
            self._trainer = LocalTrainer(self._settings, task.run, self._poison, self._folder)
        runner = TaskRunner(task, channel, self._cluster, self._identity, self._uploads, self._trainer)
        self._task_id, self._running = task.id, asyncio.create_task(runner.run())
        self._needed_at = time.monotonic() + limits.ROUND_DEADLINE_MAX_S
        self._running.add_done_callback(self._note_end)

    def _note_end(self, ended: asyncio.Task[None]) -> None:
        if ended is self._running:
            self._needed_at = time.monotonic()
        if not ended.cancelled() and ended.exception():
            _log.error("A training task failed.", exc_info=ended.exception())

    def _abandon_task(self) -> None:
        if self._running:
            self._running.cancel()
        self._task_id = b""
