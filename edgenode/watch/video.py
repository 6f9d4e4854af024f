"""RTSP streams, camera devices and video files, through PyAV."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from edgenode.errors import MissingExtraError
from edgenode.images.decode import check_dimensions
from edgenode.watch.frames import Frame, Pictures, SourceError
from edgenode.watch.settings import WatchSettings

try:
    import av
except ImportError:
    raise MissingExtraError("camera", "Reading video") from None

_ASSUMED_FRAMES_PER_S = 25
_OPTIONS = {
    # Over UDP, lost packets smear the picture, and a model may take the smear for something.
    "rtsp": {"rtsp_transport": "tcp", "allowed_media_types": "video"},
    # Anything but a URL turns off $http_proxy, which has no business with a camera's password.
    "http": {"http_proxy": "none"},
}


def live_pictures(source: str, settings: WatchSettings, device: bool = False) -> Pictures:
    """Every frame is decoded, since each builds on the one before. Only the sampled ones are converted."""
    options = dict(_OPTIONS.get(source[:4].lower(), {}))
    stalled = f"The stream has stalled: no frame came for {settings.stall_s:g} s."
    with (
        _explaining("The stream", stalled),
        av.open(
            source, format="v4l2" if device else None, options=options, timeout=settings.stall_s
        ) as container,
    ):
        due_s = decoded_s = time.monotonic()
        for frames in _decoded(container):
            now = time.monotonic()
            if frames:
                decoded_s = now
                if now >= due_s:
                    due_s = max(due_s, now - settings.every_s / 2) + settings.every_s
                    yield _upright(frames[-1])
            elif now - decoded_s > settings.stall_s:
                raise SourceError(stalled)
        # FFmpeg's RTSP reader turns a timeout into a plain end of the stream.
        if time.monotonic() - decoded_s >= settings.stall_s:
            raise SourceError(stalled)


def file_frames(path: Path, every_s: float, stopping: threading.Event) -> Iterator[Frame]:
    """Sampled by the video's own clock, and as fast as the cluster answers."""
    due_s, time_s = -math.inf, 0.0
    with _explaining(str(path), f"{path} cannot be read in time."), av.open(f"file:{path}") as container:
        for frames in _decoded(container):
            for frame in frames:
                time_s = time_s + 1 / _ASSUMED_FRAMES_PER_S if frame.time is None else max(time_s, frame.time)
                if stopping.is_set():
                    return
                if time_s >= due_s - 1e-6:
                    due_s = (
                        max(due_s, time_s - every_s / 2) + every_s if due_s > -math.inf else time_s + every_s
                    )
                    yield Frame(_upright(frame), time_s)
    if due_s == -math.inf:
        raise SourceError(f"{path} holds no frame that can be decoded.")


def _decoded(container: Any) -> Iterator[list[Any]]:
    """The frames of each packet; none for a damaged one."""
    if not container.streams.video:
        raise SourceError("The source holds no video.")
    for packet in container.demux(container.streams.video[0]):
        try:
            yield packet.decode()
        except av.InvalidDataError:
            yield []


def _upright(frame: Any) -> Image.Image:
    check_dimensions(frame.width, frame.height)
    picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


@contextmanager
def _explaining(subject: str, stalled: str) -> Iterator[None]:
    try:
        yield
    except (av.ExitError, TimeoutError):
        raise SourceError(stalled) from None
    except av.FFmpegError as error:
        # The whole error quotes the URL, password and all.
        raise SourceError(f"{subject} cannot be read: {error.strerror}.") from None
