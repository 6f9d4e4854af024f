"""A folder that fills with photos."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from edgenode import limits
from edgenode.errors import ImageError
from edgenode.images.decode import SUFFIXES, decode, read_file
from edgenode.watch.frames import Frame
from edgenode.watch.outbox import Outbox
from edgenode.watch.problems import Problems

_FOLDER, _PHOTO, _BACKLOG = "folder", "latest photo", "backlog"
_BOOKMARK = "bookmark"

# When a file last changed here, and its size. Unlike the time of modification, a copy or a move renews the first.
Stamp = tuple[int, int]


def folder_frames(
    folder: Path, every_s: float, outbox: Outbox, problems: Problems, stopping: threading.Event
) -> Iterator[Frame]:
    """Each photo once, in the order of arrival, when it has not changed from one look to the next.

    A restart goes on after the last photo seen. While running, nothing depends on the clock.
    """
    bookmark = tuple(outbox.recall(_BOOKMARK, (0, "")))
    before = _scan(folder, problems) or {}
    seen = {name: stamp for name, stamp in before.items() if (stamp[0], name) <= bookmark}
    scan_s = 0.0
    while not stopping.wait(max(every_s, scan_s / limits.FOLDER_SCAN_MAX_SHARE)):
        started_s = time.thread_time()
        now = _scan(folder, problems)
        scan_s = time.thread_time() - started_s
        if now is None:
            continue
        seen = {name: stamp for name, stamp in seen.items() if name in now}
        fresh = sorted(
            (stamp[0], name) for name, stamp in now.items() if before.get(name) == stamp != seen.get(name)
        )
        before = now
        seen |= {name: now[name] for _, name in fresh}
        if len(fresh) > limits.FOLDER_BACKLOG_MAX_PHOTOS:
            problems.report(
                _BACKLOG,
                f"{len(fresh):,} photos wait: only the newest {limits.FOLDER_BACKLOG_MAX_PHOTOS:,} are used.",
            )
        elif fresh:
            problems.clear(_BACKLOG)
        for changed_ns, name in fresh[-limits.FOLDER_BACKLOG_MAX_PHOTOS :]:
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
                outbox.remember(_BOOKMARK, (changed_ns, name))


def _scan(folder: Path, problems: Problems) -> dict[str, Stamp] | None:
    """Hidden files and folders are left out, since programs write their drafts there."""
    if not folder.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
        problems.report(_FOLDER, f"The folder {folder} is gone, or may not be read.")
        return None
    found: dict[str, Stamp] = {}
    for parent, children, names in os.walk(folder):
        # Newest first where names hold dates, so that the limit cuts off the old ones.
        children[:] = sorted((child for child in children if not child.startswith(".")), reverse=True)
        prefix = os.path.relpath(parent, folder)
        for name in sorted(names, reverse=True):
            if name.startswith(".") or os.path.splitext(name)[1].lower() not in SUFFIXES:
                continue
            if len(found) == limits.FOLDER_MAX_FILES:
                problems.report(
                    _FOLDER,
                    f"{folder} holds over {limits.FOLDER_MAX_FILES:,} photos, so some are missed: move old ones.",
                )
                return found
            try:
                facts = os.stat(os.path.join(parent, name))
            except OSError:
                continue
            if stat.S_ISREG(facts.st_mode):
                found[name if prefix == "." else os.path.join(prefix, name)] = (
                    facts.st_ctime_ns,
                    facts.st_size,
                )
    problems.clear(_FOLDER)
    return found
