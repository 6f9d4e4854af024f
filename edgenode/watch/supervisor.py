"""A node's cameras: those of its settings and those of the admin, started and stopped as their records change."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from edgenode import limits
from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError, UnavailableError
from edgenode.files import write_if_changed
from edgenode.problems import Problems
from edgenode.records.cameras import (
    BY_SETTINGS,
    FOLDER,
    SEALED,
    CameraEntry,
    camera_entries,
    packed_source,
    unpack_settings,
)
from edgenode.records.record import CAMERA, MASK, Record
from edgenode.records.sealing import unseal
from edgenode.settings.watch import WatchSettings
from edgenode.watch.archive import AlertArchive
from edgenode.watch.camera_folder import CameraFolder
from edgenode.watch.registration import register, unregister
from edgenode.watch.removal import finish_camera, leave_broker
from edgenode.watch.sources.source import identify
from edgenode.watch.watcher import WATCHER, report_failure, watch
from edgenode.wire import fleet_pb2 as wire

_RECORDS = "list of cameras"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _CameraPlan:
    """All that a camera runs by. It is started again when this changes."""

    name: str
    # From node.toml. Otherwise its settings are among the records.
    table: WatchSettings | None
    records: wire.RecordUploads

    @property
    def clears_mask(self) -> bool:
        bodies = (Record(each.record).body for each in self.records.uploads)
        return any(each.kind == MASK and each.content for each in bodies)

    def attachment(self, name: str) -> bytes | None:
        return next(
            (each.attachments[name] for each in self.records.uploads if name in each.attachments), None
        )


@dataclass
class _CameraThread:
    """The thread that watches a camera, or with no plan finishes one that was removed."""

    plan: _CameraPlan | None
    problems: Problems
    stopping: threading.Event = field(default_factory=threading.Event)
    thread: threading.Thread = field(init=False)


class CameraSupervisor:
    """Each camera has a thread of its own, so one that cannot start or is changed stops no other."""

    def __init__(self, folder: Folder, tables: Sequence[WatchSettings]) -> None:
        self._folder, self._problems = folder, Problems("cameras")
        self._archive = AlertArchive(folder, self._problems)
        self._store, self._member = self._archive.store, self._archive.author.member
        # By name, with the source as it may be shown.
        self._tables: dict[str, tuple[WatchSettings, str]] = {}
        for table in tables:
            default_name, shown = identify(table, folder.path, folder.identity(self._member.role).key)
            if (name := table.name or default_name) in self._tables:
                self._problems.report(
                    name, f"Two [[watch]] tables are named {name}, so only the first is watched."
                )
            self._tables.setdefault(name, (replace(table, name=name), shown))
        # By the name of the camera's folder.
        self._threads: dict[str, _CameraThread] = {}
        self._cursor: int | None = None
        AlertArchive(folder, Problems("earlier alerts")).catch_up_all()

    @property
    def is_idle(self) -> bool:
        return self._cursor is not None and not any(each.thread.is_alive() for each in self._threads.values())

    def problems(self) -> list[str]:
        registries = [
            self._problems,
            *(each.problems for each in self._threads.values() if each.thread.is_alive()),
        ]
        return [f"{each.name}: {sentence}" for each in registries for sentence in each.current()]

    def update(self) -> None:
        try:
            if (cursor := self._store.last_cursor()) != self._cursor:
                self._follow_records()
                self._cursor = cursor
        except EdgenodeError as error:
            self._problems.report(_RECORDS, f"The list of cameras cannot be kept up to date. {error}")
            for name, (table, _) in self._tables.items():
                if CameraFolder.of(self._folder.path, name).path.name not in self._threads:
                    self._start(_CameraPlan(name, table, wire.RecordUploads()))
        else:
            self._problems.clear(_RECORDS)

    def stop(self) -> None:
        for each in self._threads.values():
            each.stopping.set()
        for each in self._threads.values():
            each.thread.join()

    def _follow_records(self) -> None:
        folders = CameraFolder.all_in(self._folder.path)
        for files in folders:
            files.restore(self._store)
        epochs, names, stale = self._folder.read_cluster().epochs, list(self._tables), []
        entries = camera_entries(self._store.of_kinds(CAMERA, owner=self._member.name))
        for entry in (each for each in entries if each.name not in self._tables):
            if entry.set_by == BY_SETTINGS and self._repeats_a_table(entry):
                stale.append(entry.name)
            elif not entry.is_devices_own(self._member, epochs):
                names += [] if entry.why_not_run(self._archive.is_shared) else [entry.name]
            elif entry.set_by == BY_SETTINGS:
                stale.append(entry.name)
        wanted = {self._start(self._plan(name)) for name in names}
        for key in {*self._threads, *(each.path.name for each in folders)} - wanted:
            if key not in self._threads or self._threads[key].plan:
                self._replace_thread(
                    key, key, None, partial(self._finish, CameraFolder(self._folder.path / FOLDER / key))
                )
        # Last, since a full disk refuses these, and the cameras must run all the same.
        registered = {each.name for each in entries if each.is_devices_own(self._member, epochs)}
        for name, (table, shown) in self._tables.items():
            if self._cursor is None or name not in registered:
                register(self._archive, table, BY_SETTINGS, shown)
        for name in stale:
            unregister(self._archive, name)

    def _repeats_a_table(self, entry: CameraEntry) -> bool:
        """A replacement may have been given the old node.toml, and its default names differ from the old ones."""
        with suppress(EdgenodeError):
            sealed = self._store.attachment(entry.record, SEALED) or b""
            source = packed_source(unseal(sealed, self._folder, self._archive.membership))
            return any(
                (each.source, each.alert_on) == (source, entry.alert_on) for each, _ in self._tables.values()
            )
        return False

    def _plan(self, name: str) -> _CameraPlan:
        table = self._tables[name][0] if name in self._tables else None
        kinds = [kind for kind, is_used in ((CAMERA, not table), (MASK, self._archive.is_shared)) if is_used]
        uploads = []
        for record in filter(None, (self._store.find(self._member.name, name, kind) for kind in kinds)):
            held = {
                each: self._store.attachment(record, each) or b""
                for each in self._store.attachment_names(record)
            }
            uploads.append(wire.RecordUpload(record=record.signed, attachments=held))
        return _CameraPlan(name, table, wire.RecordUploads(uploads=uploads))

    def _start(self, plan: _CameraPlan) -> str:
        files = CameraFolder.of(self._folder.path, plan.name)
        if (running := self._threads.get(files.path.name)) is None or running.plan != plan:
            self._replace_thread(files.path.name, plan.name, plan, partial(self._keep_watching, plan, files))
        return files.path.name

    def _replace_thread(
        self, key: str, name: str, plan: _CameraPlan | None, work: Callable[[Problems, threading.Event], None]
    ) -> None:
        earlier = self._threads.get(key)
        running = self._threads[key] = _CameraThread(plan, Problems(name))

        def run() -> None:
            if earlier:
                earlier.stopping.set()
                earlier.thread.join()
            work(running.problems, running.stopping)

        running.thread = threading.Thread(target=run, daemon=True)
        running.thread.start()

    def _keep_watching(
        self, plan: _CameraPlan, files: CameraFolder, problems: Problems, stopping: threading.Event
    ) -> None:
        """What fails here, such as a destination or the outbox itself, is for the node and its peers to tell."""
        while not stopping.is_set():
            try:
                settings = plan.table or self._unsealed(plan, files)
                if mask := plan.attachment(MASK):
                    settings = replace(
                        settings, mask=write_if_changed(files.path / "mask-from-the-admin.png", mask)
                    )
                elif plan.clears_mask:
                    settings = replace(settings, mask=None)
                if (last := files.last_destinations()) and last.mqtt and last.mqtt != settings.mqtt:
                    with suppress(EdgenodeError):
                        leave_broker(self._folder, last)
                files.save(settings, plan.records)
                watch(self._folder, settings, self._folder.path, stopping, problems, under_node=True)
            except Exception as error:
                report_failure(problems, WATCHER, error)
            stopping.wait(limits.DELIVERY_RETRY_MAX_S)

    def _unsealed(self, plan: _CameraPlan, files: CameraFolder) -> WatchSettings:
        if not (sealed := plan.attachment(SEALED)):
            raise UnavailableError("Its settings have not come from a peer yet.")
        settings = unpack_settings(unseal(sealed, self._folder, self._archive.membership), files.path)
        return replace(settings, name=plan.name)

    def _finish(self, files: CameraFolder, problems: Problems, stopping: threading.Event) -> None:
        try:
            if destinations := files.last_destinations():
                problems.name = str(destinations.name)
                finish_camera(self._folder, destinations, problems, stopping)
        except EdgenodeError as error:
            _log.error("%s was removed, and its destinations cannot be told. %s", problems.name, error)
        if not stopping.is_set():
            files.delete()
