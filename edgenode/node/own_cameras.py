"""How this node's own cameras fare, by asking their watchers."""

import asyncio
import time
from collections.abc import Iterator

from edgenode import limits
from edgenode.node.fleet_state import FleetState
from edgenode.node.subprocesses import ChildProcess
from edgenode.problems import Problems
from edgenode.records.cameras import BY_HAND, CameraEntry, camera_folders
from edgenode.records.watcher_socket import camera_health
from edgenode.wire import fleet_pb2 as wire

_POLL_S = 3.0


class OwnCameras:
    """Runs the watchers' process while it has work, and knows which cameras are really watched."""

    def __init__(self, state: FleetState, has_tables: bool, problems: Problems) -> None:
        self._state, self._cluster, self._has_tables = state, state.cluster, has_tables
        self._process = ChildProcess("edgenode.watch", state.cluster.folder, problems)
        self._healths: dict[str, wire.CameraHealth] = {}
        self._watched_s: dict[str, float] = {}
        self._changed = asyncio.Event()
        state.listeners.append(self._changed.set)
        problems.include(self._problems)

    @property
    def entries(self) -> list[CameraEntry]:
        return [each for each in self._state.cameras if each.node == self._cluster.name]

    @property
    def watched(self) -> list[str]:
        return [name for name, health in self._healths.items() if health.watched]

    def is_owners(self, camera: CameraEntry) -> bool:
        cluster = self._cluster
        return camera.is_devices_own(cluster.membership.by_name.get(cluster.name), cluster.file.epochs)

    async def check(self) -> dict[str, wire.CameraHealth]:
        entries, before, now_s = self.entries, self.watched, time.monotonic()
        found = await asyncio.gather(*map(self._check, entries))
        self._healths = {each.name: health for each, health in zip(entries, found, strict=True)}
        self._watched_s = {
            name: now_s if health.watched else self._watched_s.get(name, now_s)
            for name, health in self._healths.items()
        }
        if self.watched != before:
            self._state.announce()
        return self._healths

    async def keep_checking(self) -> None:
        while True:
            await self.check()
            await asyncio.sleep(_POLL_S)

    async def keep_running(self) -> None:
        await self._process.keep_running(self._await_work)

    async def _await_work(self) -> None:
        while not self._has_work():
            self._changed.clear()
            await self._changed.wait()

    def _has_work(self) -> bool:
        # A camera that was removed keeps its folder until its destinations have been told.
        if self._has_tables or camera_folders(self._cluster.folder.path):
            return True
        return any(each.set_by != BY_HAND and not self._why_not_run(each) for each in self.entries)

    def _why_not_run(self, camera: CameraEntry) -> str | None:
        return None if self.is_owners(camera) else camera.why_not_run(self._state.accepts_cameras)

    async def _check(self, camera: CameraEntry) -> wire.CameraHealth:
        health = await camera_health(self._cluster.folder.path, camera)
        if not health.watched and (
            reasons := list(filter(None, [self._why_not_run(camera)])) or self._told(camera)
        ):
            health.problems[:] = reasons
        return health

    def _told(self, camera: CameraEntry) -> list[str]:
        prefix = f"{camera.name}: "
        return [each.removeprefix(prefix) for each in self._process.told if each.startswith(prefix)]

    def _problems(self) -> Iterator[str]:
        """Those that the watchers' process does not report itself. It is given a while to start."""
        for camera in self.entries:
            if health := self._healths.get(camera.name):
                is_late = time.monotonic() - self._watched_s[camera.name] > limits.ABSENCE_ALERT_AFTER_S
                is_untold = is_late and not health.watched and not self._told(camera)
                if camera.set_by == BY_HAND or self._why_not_run(camera) or is_untold:
                    yield from (f"{camera.name}: {each}" for each in health.problems)
