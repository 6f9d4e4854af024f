"""From the photos and clips of a folder to frames on one clock."""

import threading
import time
from collections.abc import Generator, Iterable
from pathlib import Path

from edgenode.errors import ImageError, MissingExtraError
from edgenode.images.decode import decode_frame, read_file
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.text import name_order
from edgenode.watch.sources.clock import PhotoClock, exif_time_s, is_plausible
from edgenode.watch.sources.frames import Frame, SourceError
from edgenode.watch.sources.listing import FileVersion, file_version, is_clip

_PHOTO, _CLIP = "latest photo", "latest clip"
# A photo that is being written is read again this many times, each after a pause in which it must not change.
_ATTEMPTS, _PAUSE_S = 20, 0.01
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


class FileReader:
    """Reads the files of one folder. A file that gives no frame is reported, and passed over."""

    def __init__(
        self, folder: Path, settings: WatchSettings, problems: Problems, stopping: threading.Event
    ) -> None:
        self._folder, self._settings, self._problems, self._stopping = folder, settings, problems, stopping
        self._clock = PhotoClock(settings.interval_s)

    def in_order(self, files: Iterable[tuple[str, FileVersion]]) -> list[tuple[str, FileVersion]]:
        """By time and then by name, or with an interval by name alone."""

        def stamp_s(name: str, version: FileVersion) -> float:
            if self._settings.interval_s or self._stopping.is_set():
                return 0.0
            return exif_time_s(self._folder / name) or version.modified_ns / 1e9

        return sorted(files, key=lambda file: (stamp_s(*file), name_order(file[0])))

    def frames(self, name: str, version: FileVersion) -> Generator[Frame, None, FileVersion | None]:
        """Returns the version that was read, which is a later one for a photo that was overwritten meanwhile."""
        subject = _CLIP if is_clip(name) else _PHOTO
        try:
            if subject == _CLIP:
                yield from self._clip_frames(name, version)
            else:
                frame, version = self._photo(name, version)
                self._problems.clear(_PHOTO)
                yield frame
        except (ImageError, SourceError, MissingExtraError) as error:
            until = "" if self._settings.once else " until it changes"
            self._problems.report(subject, f"{name} is passed over{until}. {error}")
            if subject == _PHOTO and self._settings.interval_s and self._settings.once:
                self._clock.next_file(0, 0)  # It was taken all the same, so the later ones keep their times.
            return None
        return version

    def rewritten_photo(self, name: str) -> tuple[Frame, FileVersion] | None:
        """For a photo that is overwritten without rest. None if it was never caught whole."""
        try:
            return self._photo(name, None)
        except ImageError:
            return None

    def _photo(self, name: str, settled: FileVersion | None) -> tuple[Frame, FileVersion]:
        path = self._folder / name
        for _ in range(_ATTEMPTS):
            if (version := file_version(path)) != settled or not version:
                time.sleep(_PAUSE_S)
            try:
                encoded = read_file(path)
                if not version or file_version(path) != version:
                    continue
                # An upload may reserve its whole size first, and Pillow decodes the zeros without complaint.
                unfinished = version != settled or encoded.endswith(bytes(16))
                if unfinished and encoded.startswith(_JPEG_START) and not _has_end(encoded):
                    continue
                picture = decode_frame(encoded)
            except ImageError:
                if version == settled or not version:
                    raise
                continue
            modified_s, exif_s = version.modified_ns / 1e9, exif_time_s(encoded)
            file_s = modified_s if is_plausible(modified_s) and not self._settings.interval_s else None
            time_s = self._clock.next_file(exif_s or modified_s, modified_s)
            return Frame(picture, time_s, name, exif_s or file_s), version
        raise ImageError("It was half written each time it was read.")

    def _clip_frames(self, name: str, version: FileVersion) -> Generator[Frame, None, None]:
        from edgenode.watch.sources.video import file_frames

        start_s, modified_s = None, version.modified_ns / 1e9
        for frame in file_frames(self._folder / name, self._settings, self._problems, self._stopping):
            if start_s is None:
                start_s = self._clock.next_file(modified_s, modified_s) - frame.time_s
                self._problems.clear(_CLIP)
            yield Frame(frame.picture, self._clock.reach(start_s + frame.time_s), name)


def _has_end(jpeg: bytes) -> bool:
    return jpeg.rfind(_JPEG_END) > jpeg.rfind(_JPEG_SCAN)
