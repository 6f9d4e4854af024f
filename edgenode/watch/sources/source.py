"""Telling from the `source` setting which kind of source to read."""

import hashlib
import hmac
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from edgenode.errors import UsageError
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.slug import slug
from edgenode.watch.sources.folder import PhotoFolder
from edgenode.watch.sources.frames import Frame, SourceError
from edgenode.watch.sources.listing import is_photo
from edgenode.watch.sources.live import LiveCamera


class FrameSource:
    """A watcher's camera, video file or folder. A relative path counts from `base`."""

    def __init__(self, settings: WatchSettings, base: Path) -> None:
        self._settings, self._url = settings, settings.source_url()
        self._path = base / Path(settings.source).expanduser()
        # A camera may be plugged in later.
        self.is_live = bool(self._url) or str(self._path).startswith(("/dev/video", "/dev/v4l/"))
        if not (self.is_live or self._path.exists()):
            # It may be a mistyped URL, with a password in it.
            name = "The source" if set(settings.source) & set(":@=") else str(self._path)
            raise SourceError(
                f"{name} does not exist: give an rtsp:// or http:// URL, a video file, /dev/videoN or a folder."
            )
        self.shown = self._url.shown if self._url else str(self._path)
        if settings.once and self.is_live:
            raise UsageError(
                "--once is for a folder, a photo or a video file: leave it out for a live camera."
            )
        if settings.interval_s and (self.is_live or not self._path.is_dir()):
            raise UsageError(
                "--interval is for a folder of photos: use --every to sample a camera or a video."
            )
        self._camera: LiveCamera | None = None

    def reconnect(self) -> None:
        """Makes a live camera connect afresh, and does nothing for other sources."""
        if self._camera:
            self._camera.reconnect()

    def default_name(self, secret: bytes) -> str:
        """The same at every start. The digest is keyed, so that it gives away no password in a query."""
        whole, part = (self._url.bare, self._url.host) if self._url else (str(self._path), self._path.stem)
        digest = hmac.new(secret, whole.encode(errors="replace"), hashlib.sha256).hexdigest()
        return slug(f"{part[:32].replace('.', '-')}-{digest[:6]}")

    def frames(self, outbox: Outbox, problems: Problems, stopping: threading.Event) -> Iterator[Frame | None]:
        """None comes about twice a second while nothing is new. Ends with `stopping`, a video file or `once`."""
        settings, url, path = self._settings, self._url, self._path
        if not url and (path.is_dir() or is_photo(path.name)):
            folder = PhotoFolder(path, settings, problems, stopping)
            return folder.held_frames() if settings.once else folder.new_frames(outbox)
        # httpx and PyAV load only for a source that needs them.
        if url and url.scheme in ("http", "https"):
            from edgenode.watch.sources.snapshots import snapshot_pictures

            connect = partial(snapshot_pictures, url, settings, stopping)
        else:
            from edgenode.watch.sources.video import file_frames, live_pictures, rtsp_pictures

            if not self.is_live:
                return file_frames(path, settings, problems, stopping)
            device = partial(live_pictures, str(path), "v4l2", {}, settings)
            connect = partial(rtsp_pictures, url, settings) if url else device
        self._camera = LiveCamera(connect, settings, problems, stopping)
        return self._camera.frames()
