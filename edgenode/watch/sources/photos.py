"""A folder that fills with photos."""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from edgenode import limits
from edgenode.errors import ImageError
from edgenode.images.decode import SUFFIXES, decode, read_file
from edgenode.problems import Problems
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.sources.frames import Frame

_FOLDER, _PHOTO, _BACKLOG = "folder", "latest photo", "backlog"


class _FileVersion(NamedTuple):
    """What tells one state of a photo's file from the next. It sorts in the order of arrival."""

    # When the file last changed here. Unlike the time of modification, a copy or a move renews it.
    arrived_ns: int
    modified_ns: int
    size: int


def folder_frames(
    folder: Path, every_s: float, outbox: Outbox, problems: Problems, stopping: threading.Event
) -> Iterator[Frame]:
    """Each photo once, in the order of arrival, when it has not changed from one look to the next.

    Photos are remembered one by one, since a device's clock may go back at any boot.
    """
    before = _scan(folder, problems) or {}
    seen: dict[str, _FileVersion] = {}
    scan_s, most = 0.0, limits.FOLDER_BACKLOG_MAX_PHOTOS
    while not stopping.wait(max(every_s, scan_s / limits.FOLDER_SCAN_MAX_SHARE)):
        started_s = time.thread_time()
        now = _scan(folder, problems)
        scan_s = time.thread_time() - started_s
        if now is None:
            continue
        seen = {name: version for name, version in seen.items() if name in now}
        settled = sorted(
            (version, name) for name, version in now.items() if before.get(name) == version != seen.get(name)
        )
        before = now
        seen |= {name: version for version, name in settled}
        fresh = [
            (name, key) for version, name in settled if (key := _key(name, version)) not in outbox.photos
        ]
        # Not as soon as they are gone: a folder that is unmounted for a while looks empty.
        if len(outbox.photos) > 2 * limits.FOLDER_MAX_FILES:
            outbox.note_photos((), outbox.photos - {_key(name, version) for name, version in now.items()})
        if len(fresh) > most:
            problems.report(_BACKLOG, f"{len(fresh):,} photos wait: only the newest {most:,} are used.")
            outbox.note_photos([key for _, key in fresh[:-most]])
        elif fresh:
            problems.clear(_BACKLOG)
        for name, key in fresh[-most:]:
            if stopping.is_set():
                return
            try:
                picture = decode(read_file(folder / name))
            except ImageError as error:
                problems.report(_PHOTO, f"{name} is passed over until it changes. {error}")
                continue
            problems.clear(_PHOTO)
            yield Frame(picture, time.monotonic(), name)
            if not stopping.is_set():
                outbox.note_photos([key])


def _key(name: str, version: _FileVersion) -> int:
    digest = hashlib.sha256(os.fsencode(f"{version.modified_ns} {version.size} {name}")).digest()
    return int.from_bytes(digest[:8], "big", signed=True)


def _scan(folder: Path, problems: Problems) -> dict[str, _FileVersion] | None:
    """Hidden files and folders are left out, since programs write their drafts there."""
    if not folder.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
        problems.report(_FOLDER, f"The folder {folder} is gone, or may not be read.")
        return None
    found: dict[str, _FileVersion] = {}
    for parent, children, names in os.walk(folder):
        # Newest first where names hold dates, so that the limit cuts off the old ones.
        children[:] = sorted((child for child in children if not child.startswith(".")), reverse=True)
        prefix = os.path.relpath(parent, folder)
        for name in sorted(names, reverse=True):
            if name.startswith(".") or os.path.splitext(name)[1].lower() not in SUFFIXES:
                continue
            if len(found) == limits.FOLDER_MAX_FILES:
                sentence = f"{folder} holds over {len(found):,} photos, so some are missed: move old ones."
                problems.report(_FOLDER, sentence)
                return found
            try:
                facts = os.stat(os.path.join(parent, name))
            except OSError:
                continue
            if stat.S_ISREG(facts.st_mode):
                version = _FileVersion(facts.st_ctime_ns, facts.st_mtime_ns, facts.st_size)
                found[name if prefix == "." else os.path.join(prefix, name)] = version
    problems.clear(_FOLDER)
    return found
