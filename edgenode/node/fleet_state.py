"""What a node's record store says of the fleet just now."""

import asyncio
import zlib
from collections.abc import Callable

from edgenode.cluster.state import ClusterState
from edgenode.errors import EdgenodeError
from edgenode.problems import Problems
from edgenode.records import absences
from edgenode.records.cameras import BY_ADMIN, CameraEntry, camera_entries
from edgenode.records.record import CAMERA, RecordAuthor, RecordDraft
from edgenode.records.store import RecordStore

_POLL_S = 1.0
_SUBJECT = "record store"


def name_tag(name: str) -> int:
    """A name as a node's profile carries it."""
    return zlib.crc32(name.encode())


class FleetState:
    """The cameras and their absences, read again whenever any process has written to the store."""

    def __init__(self, cluster: ClusterState, accepts_cameras: bool, problems: Problems) -> None:
        self.cluster, self.accepts_cameras, self._problems = cluster, accepts_cameras, problems
        self.store = RecordStore(cluster.folder.path)
        self.cursor = 0
        self.cameras: list[CameraEntry] = []
        self.absences: list[absences.Absence] = []
        # Called when anything has changed that peers learn from this node's profile.
        self.listeners: list[Callable[[], None]] = []
        self._reading = asyncio.Lock()

    def nodes_in_reach(self) -> list[str]:
        """This one included, in the order of the membership list."""
        reached = {self.cluster.name, *self.cluster.peers.relays()}
        return [node.name for node in self.cluster.membership.nodes if node.name in reached]

    def absences_with_cameras(self) -> list[tuple[absences.Absence, CameraEntry | None]]:
        """An absence follows a camera that the admin has moved to another node, where it can recover."""
        cameras = {(each.node, each.name): each for each in self.cameras}
        moved = {each.name: each for each in self.cameras if each.set_by == BY_ADMIN}
        return [
            (each, cameras.get((each.note.node, each.note.camera)) or moved.get(each.note.camera))
            for each in self.absences
        ]

    def announce(self) -> None:
        for listener in self.listeners:
            listener()

    async def write(self, draft: RecordDraft) -> None:
        folder, membership = self.cluster.folder, self.cluster.membership
        await asyncio.to_thread(lambda: self.store.write(RecordAuthor(folder, membership), draft))
        await self.refresh()

    async def refresh(self) -> None:
        async with self._reading:
            try:
                found = await asyncio.to_thread(self._read_if_changed)
            except EdgenodeError as error:
                self._problems.report(_SUBJECT, str(error))
                return
            self._problems.clear(_SUBJECT)
            if found:
                self.cursor, self.cameras, self.absences = found
                self.announce()

    async def keep_refreshing(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            await self.refresh()

    def _read_if_changed(self) -> tuple[int, list[CameraEntry], list[absences.Absence]] | None:
        if (cursor := self.store.last_cursor()) == self.cursor:
            return None
        records = self.store.of_kinds(CAMERA, *absences.KINDS)
        return cursor, camera_entries(records), absences.read_absences(records)
