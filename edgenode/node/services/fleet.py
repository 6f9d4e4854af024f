"""The Fleet service: this node's records, and its cameras."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from edgenode import limits
from edgenode.background import BackgroundTasks
from edgenode.cluster import rpc
from edgenode.cluster.server import Context, Handler
from edgenode.errors import ClusterError, UsageError
from edgenode.membership import ADMIN, NODE, Member
from edgenode.node.absence_delivery import AbsenceSender
from edgenode.node.absence_reports import AbsenceReporter
from edgenode.node.calibration_file import StoredCalibration
from edgenode.node.copying import RecordCopier
from edgenode.node.fleet_state import FleetState, name_tag
from edgenode.node.own_cameras import OwnCameras
from edgenode.node.refusals import RefusingPeers
from edgenode.node.subprocesses import run_job
from edgenode.problems import Problems
from edgenode.records.cameras import CONSENT_REMEDY, SEALED
from edgenode.records.events import ALERT_KINDS
from edgenode.records.record import CAMERA, MASK, Record
from edgenode.records.sealing import unseal
from edgenode.records.watcher_socket import ask_watcher
from edgenode.voting.voter import Voter
from edgenode.wire import admin_pb2, peer_pb2
from edgenode.wire import fleet_pb2 as wire

_RESTART_S = 10.0

_log = logging.getLogger(__name__)


async def _keep_alive(loop: Callable[[], Awaitable[None]], problems: Problems) -> None:
    """A loop that ended on some fault would leave cameras unwatched, or deaths untold, with nothing to show it."""
    while True:
        try:
            return await loop()
        except Exception:
            _log.exception("%s failed", loop.__qualname__)
            problems.report(
                loop.__qualname__, "A part of the work on cameras failed, and is started again: see the log."
            )
        await asyncio.sleep(_RESTART_S)
        asyncio.get_running_loop().call_later(2 * _RESTART_S, problems.clear, loop.__qualname__)


class FleetService:
    """Shows any member the alerts and the cameras' health. Pictures leave only with the owner's consent."""

    def __init__(
        self,
        state: FleetState,
        has_tables: bool,
        calibration: StoredCalibration,
        voter: Voter,
        problems: Problems,
    ) -> None:
        self._state, self._cluster, self._store = state, state.cluster, state.store
        self._calibration, self._voter, self._problems = calibration, voter, problems
        self._copier, self._own = RecordCopier(state, problems), OwnCameras(state, has_tables, problems)
        self._refusing = RefusingPeers(state.cluster.peers, problems)
        self._reporter = AbsenceReporter(state, self._own, self._refusing, problems)
        self._sender = AbsenceSender(state, self._reporter, problems)
        self._tasks = BackgroundTasks()

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {
            rpc.LIST_RECORDS: self._list,
            rpc.FETCH_RECORDS: self._fetch,
            rpc.FETCH_ATTACHMENT: self._fetch_attachment,
            rpc.PUT_RECORDS: self._put,
            rpc.AWAIT_COPY: self._await_copy,
            rpc.CHECK_CAMERAS: self._check_cameras,
            rpc.ASK_WATCHER: self._ask_watcher,
            rpc.CHECK_QUORUM: self._check_quorum,
            rpc.FETCH_CALIBRATION: self._fetch_calibration,
        }

    async def start(self) -> None:
        await self._state.refresh()
        loops = [self._state.keep_refreshing, self._own.keep_running, self._own.keep_checking]
        loops += [self._reporter.keep_reporting, self._calibration.restore, self._check_refusals]
        for loop in [*loops, self._sender.keep_sending] if self._state.accepts_cameras else loops:
            self._tasks.start(_keep_alive(loop, self._problems))

    async def _check_refusals(self) -> None:
        await self._refusing.keep_checking(lambda: bool(self._state.cameras))

    async def close(self) -> None:
        await self._copier.close()
        await self._tasks.cancel()

    def profile(self) -> peer_pb2.FleetProfile:
        return peer_pb2.FleetProfile(
            records=self._state.cursor,
            accepts_cameras=self._state.accepts_cameras,
            watched=map(name_tag, self._own.watched),
            unreached=[name_tag(name) for name, link in self._cluster.peers.links.items() if not link.up],
            calibration=self._calibration.tag,
        )

    async def _list(self, request: wire.RecordCursor, context: Context, caller: Member) -> wire.RecordPage:
        if request.with_pictures:
            self._copier.note_copied(caller.name, request.after)
        return await asyncio.to_thread(self._store.page, request.after, request.copying)

    async def _fetch(self, request: wire.RecordDigests, context: Context, _: Member) -> wire.SignedRecords:
        found = await asyncio.to_thread(self._store.by_digest, request.digests[: limits.RECORD_FETCH_MAX])
        return wire.SignedRecords(records=[each.signed for each in found.values()])

    async def _fetch_attachment(
        self, request: wire.AttachmentName, context: Context, caller: Member
    ) -> wire.Attachment:
        record = (await asyncio.to_thread(self._store.by_digest, [request.record])).get(request.record)
        if not record:
            return wire.Attachment()
        if record.body.kind not in (*ALERT_KINDS, MASK) and caller.role != NODE:
            raise ClusterError("A camera's settings are shown to nobody.")
        if not record.body.shared and caller.name != self._cluster.name:
            raise ClusterError(
                f"Its pictures stay on {record.body.owner}, whose owner had not agreed to share them."
            )
        return wire.Attachment(content=await asyncio.to_thread(self._store.attachment, record, request.name))

    async def _put(self, request: wire.RecordUploads, context: Context, _: Member) -> admin_pb2.Done:
        checked = []
        for upload in request.uploads:
            if not (record := Record.verified(upload.record, self._cluster.file.epochs)):
                raise UsageError("The record is malformed, or not signed by this cluster's admin.")
            if (
                record.body.owner == self._cluster.name
                and record.body.kind in (CAMERA, MASK)
                and record.body.content
            ):
                await self._check_own(record, upload.attachments)
            checked.append((record, dict(upload.attachments)))
        await asyncio.to_thread(self._store.add, checked)
        await self._copier.await_copy()
        return admin_pb2.Done()

    async def _check_own(self, record: Record, attachments: Mapping[str, bytes]) -> None:
        self._require_consent("It takes no cameras from the admin")
        if record.body.kind == MASK:
            return
        if len({record.body.subject, *(each.name for each in self._own.entries)}) > limits.NODE_MAX_CAMERAS:
            raise UsageError(
                f"A node watches at most {limits.NODE_MAX_CAMERAS} cameras: choose another node."
            )
        folder = self._cluster.folder
        settings = unseal(attachments.get(SEALED, b""), folder, self._cluster.membership).decode()
        request = {"folder": str(folder.path), "settings": settings}
        await run_job("edgenode.watch.jobs", "check", request, limits.RECORD_TIMEOUT_S)

    def _require_consent(self, refusal: str) -> None:
        if not self._state.accepts_cameras:
            raise ClusterError(f"{refusal}, since its owner has not agreed: {CONSENT_REMEDY}.")

    async def _await_copy(self, _: Any, context: Context, caller: Member) -> admin_pb2.Done:
        await self._copier.await_copy()
        return admin_pb2.Done()

    async def _check_cameras(self, _: Any, context: Context, caller: Member) -> wire.CameraHealths:
        await self._state.refresh()
        return wire.CameraHealths(
            cameras=await self._own.check(), accepts_cameras=self._state.accepts_cameras
        )

    async def _ask_watcher(
        self, query: wire.WatcherQuery, context: Context, caller: Member
    ) -> wire.WatcherReply:
        if caller.name != self._cluster.name:
            if caller.role != ADMIN:
                raise ClusterError("Only the admin and the device itself may look through a camera.")
            self._require_consent("Its cameras are closed to the admin")
        return await ask_watcher(self._cluster.folder.path, query)

    async def _check_quorum(self, _: Any, context: Context, caller: Member) -> wire.QuorumState:
        missing = self._voter.missing_quorum()
        return wire.QuorumState(missing=missing and " ".join([missing, *self._refusing.sentences()]))

    async def _fetch_calibration(self, _: Any, context: Context, caller: Member) -> admin_pb2.CalibrationFile:
        try:
            return admin_pb2.CalibrationFile(
                content=await asyncio.to_thread(self._calibration.path.read_bytes)
            )
        except OSError:
            raise ClusterError("This node has no calibration.") from None
