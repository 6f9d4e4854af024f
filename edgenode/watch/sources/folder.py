"""A folder that fills with photos and clips, or one photo that is overwritten: what to read next."""

import hashlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from edgenode import limits
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.sources.frames import IDLE_S, Frame, SourceError
from edgenode.watch.sources.listing import FileVersion, camera_files, file_version, is_clip
from edgenode.watch.sources.photos import FileReader
from edgenode.watch.sources.silence import SilenceMonitor

_FOLDER, _BACKLOG, _REWRITTEN = "folder", "backlog", "overwritten photo"


class PhotoFolder:
    """Gives each file's frames once, when the file is complete. `path` is a folder, or one photo.

    Files are remembered one by one, since a device's clock may go back at any boot.
    """

    def __init__(
        self, path: Path, settings: WatchSettings, problems: Problems, stopping: threading.Event
    ) -> None:
        self._path, self._settings, self._problems, self._stopping = path, settings, problems, stopping
        self._is_photo = not path.is_dir()
        self._reader = FileReader(path.parent if self._is_photo else path, settings, problems, stopping)
        self._waiting: deque[tuple[str, FileVersion]] = deque()
        # What the last scan found, and the version of each file that was last queued or read.
        self._found: dict[str, FileVersion] = {}
        self._taken: dict[str, FileVersion] = {}
        # Since when each photo that is overwritten without rest has not been caught whole.
        self._half_written_s: dict[str, float] = {}

    def held_frames(self) -> Iterator[Frame]:
        """Of all that is there now, whatever an earlier run saw."""
        if not (found := self._scan()):
            cause = "holds no photo or clip" if found == {} else "is gone, or may not be read"
            raise SourceError(f"{self._path} {cause}: give the folder that the camera's files are in.")
        return self._read_all(found)

    def _read_all(self, found: dict[str, FileVersion]) -> Iterator[Frame]:
        read = 0
        for name, version in self._reader.in_order(found.items()):
            if self._stopping.is_set():
                return
            read += bool((yield from self._reader.frames(name, version)))
        if not read:
            raise SourceError(f"{self._path} holds no photo or clip that can be read.")

    def new_frames(self, outbox: Outbox) -> Iterator[Frame | None]:
        """Of what `outbox` does not remember, until `stopping` is set."""
        self._found, scan_s, idle_s = self._scan() or {}, 0.0, time.monotonic() + IDLE_S
        silence = SilenceMonitor(self._found, self._settings.interval_s, outbox, self._problems)
        while not self._stopping.is_set():
            scanned_s = time.monotonic()
            while self._waiting:
                name, version = self._waiting.popleft()
                if self._taken.get(name, version) == version:
                    yield from self._read(name, version, outbox)
                if self._stopping.is_set():
                    return
                if time.monotonic() - scanned_s > limits.FOLDER_SCAN_MAX_DELAY_S:
                    break
            due_s = scanned_s + max(self._settings.every_s, scan_s / limits.FOLDER_SCAN_MAX_SHARE)
            while not self._waiting and (now := time.monotonic()) < due_s:
                if now >= idle_s:
                    yield None
                    idle_s = time.monotonic() + IDLE_S
                elif self._stopping.wait(min(due_s, idle_s) - now):
                    return
            started_s = time.thread_time()
            found = self._scan()
            silence.scanned(self._found, found)
            scan_s = time.thread_time() - started_s
            if found is not None:
                before, self._found = self._found, found
                self._queue_complete(before, outbox)
                yield from self._read_rewritten(before)

    def _read(self, name: str, version: FileVersion, outbox: Outbox) -> Iterator[Frame]:
        if (read := (yield from self._reader.frames(name, version))) and not self._stopping.is_set():
            self._taken[name] = read
            outbox.note_photos([_key(name, read)])

    def _queue_complete(self, before: dict[str, FileVersion], outbox: Outbox) -> None:
        found = self._found
        self._taken = {name: version for name, version in self._taken.items() if name in found}
        complete = {
            name: version
            for name, version in found.items()
            if before.get(name) == version != self._taken.get(name) and not _may_grow(name, version)
        }
        self._taken |= complete
        # Not as soon as they are gone: a folder that is unmounted for a while looks empty.
        if len(outbox.photos) > 2 * limits.FOLDER_MAX_FILES:
            outbox.note_photos((), outbox.photos - {_key(*file) for file in found.items()})
        fresh = self._reader.in_order(file for file in complete.items() if _key(*file) not in outbox.photos)
        if fresh and len(self._waiting) > limits.FOLDER_BACKLOG_MAX_PHOTOS:
            sentence = (
                f"Over {limits.FOLDER_BACKLOG_MAX_PHOTOS:,} photos wait, so new ones are read before them."
            )
            self._problems.report(_BACKLOG, sentence)
            self._waiting.extendleft(reversed(fresh))
        else:
            if not self._waiting:
                self._problems.clear(_BACKLOG)
            self._waiting.extend(fresh)
        if (excess := len(self._waiting) - limits.FOLDER_MAX_FILES) > 0:
            self._problems.report(_BACKLOG, f"{excess:,} old photos are skipped, because too many wait.")
            self._waiting = deque(islice(self._waiting, limits.FOLDER_MAX_FILES))

    def _read_rewritten(self, before: dict[str, FileVersion]) -> Iterator[Frame]:
        """Photos that change at every scan. One that has only grown so far is an upload, and is left to finish."""
        failing, now = {}, time.monotonic()
        for name, version in self._found.items():
            earlier = before.get(name, version)
            if version in (earlier, self._taken.get(name)) or is_clip(name) or self._stopping.is_set():
                continue
            if name in self._taken or name in self._half_written_s or version.size <= earlier.size:
                if photo := self._reader.rewritten_photo(name):
                    frame, self._taken[name] = photo
                    yield frame
                else:
                    failing[name] = self._half_written_s.get(name, now)
        self._half_written_s = failing
        if late := [name for name, since_s in failing.items() if now - since_s > self._settings.stall_s]:
            remedy = "have the camera write it under another name and then rename it"
            self._problems.report(_REWRITTEN, f"{late[0]} keeps changing and is never whole: {remedy}.")
        else:
            self._problems.clear(_REWRITTEN)

    def _scan(self) -> dict[str, FileVersion] | None:
        path, most = self._path, limits.FOLDER_MAX_FILES
        if self._is_photo:
            version = file_version(path)
            # A camera may delete the photo just before it writes the next, so one miss is no fault.
            if not version and not self._found:
                self._problems.report(_FOLDER, f"The photo {path} is gone.")
                return None
            found = {path.name: version} if version else {}
        elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            found = dict(islice(camera_files(path), most + 1))
        else:
            self._problems.report(_FOLDER, f"The folder {path} is gone, or may not be read.")
            return None
        if len(found) > most:
            found.popitem()
            self._problems.report(
                _FOLDER, f"{path} holds over {most:,} photos, so some are missed: move old ones."
            )
        else:
            self._problems.clear(_FOLDER)
        return found


def _may_grow(name: str, version: FileVersion) -> bool:
    """Half a clip often decodes without an error, so only a longer rest shows that it is complete."""
    return is_clip(name) and abs(time.time() - version.arrived_ns / 1e9) < limits.FOLDER_CLIP_REST_S


def _key(name: str, version: FileVersion) -> int:
    digest = hashlib.sha256(os.fsencode(f"{version.modified_ns} {version.size} {name}")).digest()
    return int.from_bytes(digest[:8], "big", signed=True)
