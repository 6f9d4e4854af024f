"""Telling from a source what kind it is."""

import hashlib
import hmac
import threading
from collections.abc import Iterator
from pathlib import Path

from edgenode.watch.addresses import slug
from edgenode.watch.frames import Frame, LiveCamera, SourceError
from edgenode.watch.outbox import Outbox
from edgenode.watch.photos import folder_frames
from edgenode.watch.problems import Problems
from edgenode.watch.settings import WatchSettings
from edgenode.watch.snapshots import snapshot_pictures


class Source:
    def __init__(self, settings: WatchSettings, base: Path) -> None:
        """A relative path counts from `base`."""
        self._settings = settings
        self._url = settings.source_url()
        self._path = base / Path(settings.source).expanduser()
        # A camera may be plugged in later.
        self._is_device = not self._url and str(self._path).startswith(("/dev/video", "/dev/v4l/"))
        if not (self._url or self._is_device or self._path.exists()):
            # It may be a mistyped URL, with a password in it.
            name = "The source" if set(settings.source) & set(":@=") else str(self._path)
            raise SourceError(
                f"{name} does not exist: give an rtsp:// or http:// URL, a video file, /dev/videoN or a folder."
            )
        self.is_live = bool(self._url or self._is_device)
        self.shown = self._url.shown if self._url else str(self._path)

    def default_name(self, secret: bytes) -> str:
        """The same at every start. The digest is keyed, so that it gives away no password in a query."""
        whole, part = (self._url.bare, self._url.host) if self._url else (str(self._path), self._path.stem)
        digest = hmac.new(secret, whole.encode(errors="replace"), hashlib.sha256).hexdigest()
        return slug(f"{part[:32].replace('.', '-')}-{digest[:6]}")

    def frames(self, outbox: Outbox, problems: Problems, stopping: threading.Event) -> Iterator[Frame]:
        """Ends when `stopping` is set, or with a video file."""
        settings, url = self._settings, self._url
        if url and url.scheme in ("http", "https"):
            return LiveCamera(
                lambda: snapshot_pictures(url, settings, stopping), settings, problems, stopping
            ).frames()
        if not url and self._path.is_dir():
            return folder_frames(self._path, settings.every_s, outbox, problems, stopping)
        from edgenode.watch.video import file_frames, live_pictures

        if self.is_live:
            target = settings.source if url else str(self._path)
            return LiveCamera(
                lambda: live_pictures(target, settings, self._is_device), settings, problems, stopping
            ).frames()
        return file_frames(self._path, settings.every_s, stopping)
