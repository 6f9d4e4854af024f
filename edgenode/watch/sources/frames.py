"""What every source gives, and how a live camera is kept connected."""

import threading
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

from PIL import Image

from edgenode import limits
from edgenode.errors import EdgenodeError
from edgenode.problems import Problems
from edgenode.settings.urls import safe_sentence
from edgenode.settings.watch import WatchSettings

_CAMERA, _PICTURE = "camera", "picture"
_POLL_S = 0.25


class SourceError(EdgenodeError):
    """A source that gives no frames. The message holds no part of its URL."""


@dataclass(frozen=True)
class Frame:
    """One upright RGB picture from a source."""

    picture: Image.Image
    # On the source's own clock, which never runs backwards.
    time_s: float
    # Of a photo in a folder.
    file: str | None = None
    # When it was taken, in seconds since 1970, where the source knows.
    taken_s: float | None = None


Pictures = Generator[Image.Image, None, None]


class LiveCamera:
    """Reads in a thread of its own and keeps only the newest picture, so that a slow cluster builds no backlog."""

    def __init__(
        self,
        connect: Callable[[], Pictures],
        settings: WatchSettings,
        problems: Problems,
        stopping: threading.Event,
    ) -> None:
        self._connect, self._settings, self._problems, self._stopping = connect, settings, problems, stopping
        self._newest: Frame | None = None
        self._changed = threading.Condition()
        self._delay_s = limits.DELIVERY_RETRY_MIN_S
        # When the reader last showed that it was not stuck; None while it waits to reconnect.
        self._alive_s: float | None = None
        self._checksum, self._changed_s = -1, 0.0

    def frames(self) -> Iterator[Frame]:
        reader = threading.Thread(target=self._keep_reading, name="camera", daemon=True)
        reader.start()
        # The reader has timeouts of its own. This is for a driver that ignores them.
        patience_s = self._settings.every_s + 3 * self._settings.stall_s
        while not self._stopping.is_set():
            with self._changed:
                self._changed.wait_for(lambda: self._newest, _POLL_S)
                frame, self._newest = self._newest, None
            if frame:
                yield frame
            elif time.monotonic() - (self._alive_s or time.monotonic()) > patience_s:
                self._problems.report(_CAMERA, "The camera has stalled, and its driver does not return.")
        reader.join(_POLL_S)

    def _keep_reading(self) -> None:
        while not self._stopping.is_set():
            self._alive_s = time.monotonic()
            try:
                self._read()
            except Exception as error:
                self._problems.report(_CAMERA, f"{safe_sentence(error, 'Reading the camera')} Reconnecting.")
            self._alive_s = None
            self._stopping.wait(self._delay_s)
            self._delay_s = min(2 * self._delay_s, limits.DELIVERY_RETRY_MAX_S)

    def _read(self) -> None:
        connected_s = time.monotonic()
        with closing(self._connect()) as pictures:
            for picture in pictures:
                now = self._alive_s = time.monotonic()
                self._delay_s = limits.DELIVERY_RETRY_MIN_S
                self._problems.clear(_CAMERA)
                with self._changed:
                    self._newest = Frame(picture, now)
                    self._changed.notify()
                frozen = self._is_frozen(picture, now)
                if self._stopping.is_set() or (frozen and now - connected_s > self._settings.frozen_s):
                    return
        if not self._stopping.is_set():
            raise SourceError("The stream ended.")

    def _is_frozen(self, picture: Image.Image, now: float) -> bool:
        """A sensor's noise changes some pixel in any real scene."""
        checksum = zlib.crc32(picture.tobytes())
        if checksum != self._checksum:
            self._checksum, self._changed_s = checksum, now
            self._problems.clear(_PICTURE)
        if frozen := now - self._changed_s > self._settings.frozen_s:
            sentence = f"The picture is frozen: no pixel has changed for {self._settings.frozen_s:g} s."
            self._problems.report(_PICTURE, f"{sentence} Reconnecting.")
        return frozen
