"""Telling from a source what kind it is."""

import hashlib
import hmac
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.slug import slug
from edgenode.watch.sources.frames import Frame, LiveCamera, SourceError
from edgenode.watch.sources.photos import folder_frames
from edgenode.watch.sources.snapshots import snapshot_pictures


class FrameSource:
    def __init__(self, settings: WatchSettings, base: Path) -> None:
        """A relative path counts from `base`."""
        self._settings = settings
        self._url = settings.source_url()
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

    def default_name(self, secret: bytes) -> str:
        """The same at every start. The digest is keyed, so that it gives away no password in a query."""
        whole, part = (self._url.bare, self._url.host) if self._url else (str(self._path), self._path.stem)
        digest = hmac.new(secret, whole.encode(errors="replace"), hashlib.sha256).hexdigest()
        return slug(f"{part[:32].replace('.', '-')}-{digest[:6]}")

    def frames(self, outbox: Outbox, problems: Problems, stopping: threading.Event) -> Iterator[Frame]:
        """Ends when `stopping` is set, or with a video file."""
        settings, url, path = self._settings, self._url, self._path
        if url and url.scheme in ("http", "https"):
            connect = partial(snapshot_pictures, url, settings, stopping)
        elif not url and path.is_dir():
            return folder_frames(path, settings.every_s, outbox, problems, stopping)
        else:
            from edgenode.watch.sources.video import device_pictures, file_frames, rtsp_pictures

            if not self.is_live:
                return file_frames(path, settings.every_s, stopping)
            connect = (
                partial(rtsp_pictures, url, settings) if url else partial(device_pictures, path, settings)
            )
        return LiveCamera(connect, settings, problems, stopping).frames()
