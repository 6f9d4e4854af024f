"""RTSP and Motion JPEG streams, camera devices and video files, through PyAV."""

import errno
import math
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from edgenode.errors import MissingExtraError
from edgenode.images.decode import check_dimensions, check_size
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch.sources.frames import Frame, Pictures, SourceError

try:
    import av
except ImportError:
    raise MissingExtraError("camera", "Reading video") from None

_ASSUMED_FRAME_S = 1 / 25


def rtsp_pictures(url: Url, settings: WatchSettings) -> Pictures:
    # Over UDP, lost packets smear the picture, and a model may take the smear for something.
    options = {"rtsp_transport": "tcp", "allowed_media_types": "video"}
    if url.scheme == "rtsps":
        options["tls_verify"] = "1"
        # The same authorities as for every other URL, and not those of the machine that built FFmpeg.
        if authorities := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
    target = url.scheme + settings.source[len(url.scheme) :]
    return _live_pictures(target, "rtsp", options, settings)


def device_pictures(path: Path, settings: WatchSettings) -> Pictures:
    return _live_pictures(str(path), "v4l2", {}, settings)


def motion_jpeg_pictures(read: Callable[[int], bytes], settings: WatchSettings) -> Pictures:
    """FFmpeg gets only the bytes: its own HTTP client follows redirects and trusts any certificate."""
    feed = _BoundedReader(read, settings.stall_s)
    try:
        # It would otherwise study dozens of frames first, which at one a second looks like a stall.
        yield from _live_pictures(feed, "mpjpeg", {"probesize": "32"}, settings, feed.begin_frame)
    finally:
        if feed.failure:
            raise feed.failure


class _BoundedReader:
    """Bounds each frame in bytes and in time, which FFmpeg does not do for a file object."""

    def __init__(self, read: Callable[[int], bytes], stall_s: float) -> None:
        self._read, self._stall_s = read, stall_s
        # Kept and not raised: FFmpeg reads on after an error, and PyAV prints the tracebacks.
        self.failure: Exception | None = None
        self.begin_frame()

    def begin_frame(self) -> None:
        self._bytes, self._deadline_s = 0, time.monotonic() + self._stall_s

    def read(self, size: int) -> bytes:
        try:
            check_size(self._bytes)
            if time.monotonic() > self._deadline_s:
                raise TimeoutError
            chunk = b"" if self.failure else self._read(size)
        except Exception as error:
            self.failure, chunk = self.failure or error, b""
        self._bytes += len(chunk)
        return chunk


def file_frames(path: Path, every_s: float, stopping: threading.Event) -> Iterator[Frame]:
    """Sampled by the video's own clock, and as fast as the cluster answers."""
    pace, time_s, stamp_s = _FrameSampler(every_s), 0.0, math.inf
    with _explaining(str(path), f"{path} cannot be read in time."), _open(f"file:{path}") as container:
        for frames in _decoded(container):
            for frame in frames:
                if stopping.is_set():
                    return
                # Stamps may be missing, and they start again where recordings were joined.
                before_s, stamp_s = stamp_s, math.inf if frame.time is None else frame.time
                time_s += stamp_s - before_s if before_s < stamp_s < math.inf else _ASSUMED_FRAME_S
                if pace.takes(time_s):
                    yield Frame(_upright(frame), time_s)
    if not time_s:
        raise SourceError(f"{path} holds no frame that can be decoded.")


class _FrameSampler:
    """Picks one frame for every period. A frame that is a little late does not delay the next."""

    def __init__(self, every_s: float) -> None:
        self._every_s, self._due_s = every_s, -math.inf

    def takes(self, time_s: float) -> bool:
        late_s = time_s - self._due_s
        if late_s < -1e-6:
            return False
        self._due_s = (self._due_s if late_s < self._every_s else time_s) + self._every_s
        return True


def _live_pictures(
    target: Any,
    demuxer: str,
    options: dict[str, str],
    settings: WatchSettings,
    on_packet: Callable[[], None] = lambda: None,
) -> Pictures:
    """Every frame is decoded, since each builds on the one before. Only the sampled ones are converted."""
    stalled = f"The stream has stalled: no frame came for {settings.stall_s:g} s."
    with (
        _explaining("The stream", stalled, verifying="tls_verify" in options),
        _open(target, format=demuxer, options=options, timeout=settings.stall_s) as container,
    ):
        pace, decoded_s = _FrameSampler(settings.every_s), time.monotonic()
        for frames in _decoded(container):
            now = time.monotonic()
            if frames:
                decoded_s = now
                if pace.takes(now):
                    yield _upright(frames[-1])
            elif now - decoded_s > settings.stall_s:
                raise SourceError(stalled)
            on_packet()
        # FFmpeg's RTSP reader turns a timeout into a plain end of the stream.
        if time.monotonic() - decoded_s >= settings.stall_s:
            raise SourceError(stalled)


def _open(target: Any, **keywords: Any) -> Any:
    # Cameras write titles in any encoding.
    return av.open(target, metadata_errors="replace", **keywords)


def _decoded(container: Any) -> Iterator[list[Any]]:
    """The frames of each packet; none for a damaged one."""
    stream = container.streams.best("video")
    if stream is None:
        raise SourceError("The source holds no video.")
    for packet in container.demux(stream):
        try:
            yield packet.decode()
        except av.FFmpegError:
            yield []


def _upright(frame: Any) -> Image.Image:
    check_dimensions(frame.width, frame.height)
    picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


@contextmanager
def _explaining(subject: str, stalled: str, verifying: bool = False) -> Iterator[None]:
    try:
        yield
    except (av.ExitError, TimeoutError):
        raise SourceError(stalled) from None
    except av.FFmpegError as error:
        # The whole error quotes the URL, password and all. Every failure of TLS is an EIO.
        distrusted = verifying and error.errno == errno.EIO
        cause = "its certificate is not trusted, or its TLS failed" if distrusted else error.strerror
        raise SourceError(f"{subject} cannot be read: {cause}.") from None
