"""Telling from the `source` setting which kind of source to read."""

import hashlib
import hmac
import importlib
import re
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from edgenode.errors import EdgenodeError, UsageError
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.text import slug
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.sources import pipes
from edgenode.watch.sources.folder import PhotoFolder
from edgenode.watch.sources.frames import Frame, Pictures, SourceError
from edgenode.watch.sources.listing import is_photo
from edgenode.watch.sources.live import LiveCamera

_INPUT = Path("/dev/stdin")


class FrameSource:
    """A watcher's camera, pipe, video file, photo or folder. A relative path counts from `base`."""

    def __init__(self, settings: WatchSettings, base: Path) -> None:
        self._settings, self._url = settings, settings.source_url()
        path = self._path = _INPUT if settings.source == "-" else base / Path(settings.source).expanduser()
        self._rpicam = re.fullmatch(r"rpicam(?::([0-9]))?", settings.source)
        if self._rpicam and path.exists():
            self._rpicam = None
        # A device may be plugged in later.
        is_camera = bool(self._url or self._rpicam) or str(path).startswith(("/dev/video", "/dev/v4l/"))
        self._is_pipe = not is_camera and (path.is_fifo() or (path == _INPUT and not path.is_file()))
        # With `once`, a pipe is read as a recording, of which no frame may be dropped.
        self.is_live = is_camera or (self._is_pipe and not settings.once)
        if not (self.is_live or path.exists()):
            name = "The source" if _may_be_url(settings.source) else str(path)
            raise SourceError(
                f"{name} does not exist: give an rtsp:// or http:// URL, a video file, a folder, /dev/videoN or rpicam."
            )
        if settings.once and is_camera:
            raise UsageError(
                "--once is for a folder, a photo or a video file: leave it out for a live camera."
            )
        if settings.interval_s and (self.is_live or not path.is_dir()):
            raise UsageError(
                "--interval is for a folder of photos: use --every to sample a camera or a video."
            )
        if path == _INPUT and sys.stdin.isatty():
            raise UsageError("The source - is standard input: pipe a stream into it.")
        self.shown = self._url.shown if self._url else settings.source if self._rpicam else str(path)
        self._camera: LiveCamera | None = None

    def default_name(self, secret: bytes) -> str:
        """The same at every start."""
        whole, part = (self._url.bare, self._url.host) if self._url else (self.shown, self._path.stem)
        return _name(part, whole, secret)

    @property
    def ending(self) -> str | None:
        """The cause with which open events end when the source does, or None unless it is a recording."""
        if self.is_live or (self._has_photos and not self._settings.once):
            return None
        return "the photos ended" if self._has_photos else "the video ended"

    @property
    def _has_photos(self) -> bool:
        # A GIF that is named by itself is a short video.
        path = self._path
        return path.is_dir() or (path.is_file() and is_photo(path.name) and path.suffix.lower() != ".gif")

    def frames(self, outbox: Outbox, problems: Problems, stopping: threading.Event) -> Iterator[Frame | None]:
        """None comes about twice a second while nothing is new. Ends with `stopping`, a recording or `once`."""
        settings, path = self._settings, self._path
        if self.is_live:
            reopens = path != _INPUT
            self._camera = LiveCamera(
                self._connector(stopping), settings, problems, stopping, reopens=reopens
            )
            return self._camera.frames()
        if self._has_photos:
            folder = PhotoFolder(path, settings, problems, stopping)
            return folder.held_frames() if settings.once else folder.new_frames(outbox)
        from edgenode.watch.sources.video import file_frames

        return file_frames(path, settings, problems, stopping)

    def check_reader(self) -> None:
        """Raises if a library or a program is missing that this source needs."""
        if self.is_live:
            self._connector(threading.Event())
        elif not self._has_photos:
            importlib.import_module("edgenode.watch.sources.video")

    def reconnect(self) -> None:
        """Makes a live camera connect afresh. It does nothing for other sources, nor to a pipe's writer."""
        if self._camera and not self._is_pipe:
            self._camera.reconnect()

    def _connector(self, stopping: threading.Event) -> Callable[[], Pictures]:
        """httpx and PyAV load only for a source that needs them."""
        settings, url, path = self._settings, self._url, self._path
        if url and url.scheme in ("http", "https"):
            from edgenode.watch.sources.snapshots import snapshot_pictures

            return partial(snapshot_pictures, url, settings, stopping)
        if url:
            from edgenode.watch.sources.rtsp import rtsp_pictures

            return partial(rtsp_pictures, url, settings)
        if self._rpicam:
            pipes.rpicam_program()  # Missed now, and not at each reconnection.
            return partial(pipes.rpicam_pictures, int(self._rpicam[1] or 0), settings, stopping)
        if path == _INPUT:
            return partial(pipes.input_pictures, settings, stopping)
        if self._is_pipe:
            return partial(pipes.named_pipe_pictures, path, settings, stopping)
        from edgenode.watch.sources.streams import device_pictures

        return partial(device_pictures, str(path), settings.every_s, settings.stall_s)


def identify(settings: WatchSettings, base: Path, secret: bytes) -> tuple[str, str]:
    """The default name, and what may be shown. A path that is missing has the name that it will have."""
    try:
        source = FrameSource(settings, base)
    except EdgenodeError:
        path = base / Path(settings.source).expanduser()
        stem, shown = ("source", "hidden") if _may_be_url(settings.source) else (path.stem, str(path))
        return _name(stem, str(path), secret), shown
    return source.default_name(secret), source.shown


def shown_source(settings: WatchSettings) -> str:
    """For another machine than the one that reads it."""
    if url := settings.source_url():
        return url.shown
    is_plain = settings.source.startswith(("/", "rpicam:")) or not _may_be_url(settings.source)
    return settings.source if is_plain else "hidden"


def _name(part: str, whole: str, secret: bytes) -> str:
    """The digest is keyed, so that it gives away no password in a query."""
    digest = hmac.new(secret, whole.encode(errors="replace"), hashlib.sha256).hexdigest()
    return slug(f"{part[:32].replace('.', '-')}-{digest[:6]}")


def _may_be_url(source: str) -> bool:
    """A mistyped one may have a password in it."""
    return bool(set(source) & set(":@="))
