"""Which files of a folder come from a camera, and the order of their names."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from edgenode.images.decode import SUFFIXES

_CLIP_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".asf", ".wmv", ".ogv", ".mpg", ".mpeg"}
    | {".ts", ".mts", ".m2ts", ".ps", ".mjpg", ".mjpeg", ".264", ".h264", ".265", ".h265", ".hevc"}
    # Recorders' own formats, of which FFmpeg reads some.
    | {".dav", ".ifv", ".sdv", ".g64", ".mxg", ".av", ".media"}
)
# No decoder reads these. They are listed so that they are reported.
_OTHER_PHOTO_SUFFIXES = frozenset(
    {".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".yuv", ".jxl", ".jp2"}
)
_CAMERA_SUFFIXES = SUFFIXES | _CLIP_SUFFIXES | _OTHER_PHOTO_SUFFIXES


class FileVersion(NamedTuple):
    """What tells one state of a file from the next."""

    # When the file last changed here. Unlike the time of modification, a copy or a move renews it.
    arrived_ns: int
    modified_ns: int
    size: int


def is_photo(name: str) -> bool:
    return _suffix(name) in SUFFIXES


def is_clip(name: str) -> bool:
    return _suffix(name) in _CLIP_SUFFIXES


def file_version(path: str | Path) -> FileVersion | None:
    """None for anything but a regular file."""
    try:
        facts = os.stat(path)
    except OSError:
        return None
    version = FileVersion(facts.st_ctime_ns, facts.st_mtime_ns, facts.st_size)
    return version if stat.S_ISREG(facts.st_mode) else None


def camera_files(folder: Path) -> Iterator[tuple[str, FileVersion]]:
    """At any depth. Hidden files and folders are left out, since programs write their drafts there."""
    for parent, children, names in os.walk(folder):
        # Newest first where names hold dates, so that a limit cuts off the old ones.
        children[:] = sorted((child for child in children if not child.startswith(".")), reverse=True)
        prefix = os.path.relpath(parent, folder)
        for name in sorted(names, reverse=True):
            wanted = not name.startswith(".") and _suffix(name) in _CAMERA_SUFFIXES
            if wanted and (version := file_version(os.path.join(parent, name))):
                yield name if prefix == "." else os.path.join(prefix, name), version


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()
