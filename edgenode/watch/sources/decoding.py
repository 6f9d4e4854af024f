"""Decoding video with PyAV so that no damaged picture gets out."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import Image

from edgenode import limits
from edgenode.errors import MissingExtraError
from edgenode.images.decode import check_dimensions, frame_reduction, with_reduction
from edgenode.watch.sources.frames import SourceError

try:
    import av
except ImportError:
    raise MissingExtraError("camera", "Reading video") from None

# PyAV is imported from here, so that its absence is always named.
__all__ = ["LENIENT", "Decoder", "av", "translating_errors", "upright"]

# Cameras write titles in any encoding. PyAV 19 accepts them by itself, and no longer has this keyword.
LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
# After this many even steps between stamps, a step of nearly twice the size means a lost frame.
_EVEN_STEPS, _EVEN_RATIO, _GAP_RATIO = 8, 1.1, 1.8


class Decoder:
    """Gives whole frames only. Each frame builds on the last, so after damage it waits for a key frame."""

    def __init__(self, container: av.container.InputContainer, *, gaps_are_losses: bool) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise SourceError("The source holds no video that can be decoded.")
        self.stream, self._context, self._gaps_are_losses = stream, stream.codec_context, gaps_are_losses
        if not self._context:
            raise SourceError("The source's video has a codec that FFmpeg cannot decode: choose H.264.")
        if (width := self._context.width) * (height := self._context.height) > limits.VIDEO_MAX_PIXELS:
            raise SourceError(
                f"The video is {width}x{height}, past the limit of {limits.VIDEO_MAX_PIXELS:,} pixels: "
                "choose a smaller stream."
            )
        # For a stream whose size grows later. FFmpeg counts the padding too.
        self._context.options = {
            **self._context.options,
            "max_pixels": str(limits.VIDEO_MAX_PIXELS * 21 // 20),
        }
        # With several threads FFmpeg does not mark the frames that it has patched up.
        self._context.thread_count = 1
        self.is_damaged = self._after_gap = False
        self._stamp: int | None = None
        self._steps: deque[int] = deque(maxlen=_EVEN_STEPS)

    def decode(self, packet: Any) -> list[av.VideoFrame]:
        if self.is_damaged and packet.is_keyframe:
            self.restart()
        self.is_damaged |= packet.is_corrupt
        return self._whole_frames(packet)

    def restart(self) -> list[av.VideoFrame]:
        """Gives the frames that were held back for reordering, and forgets all. A key frame must follow."""
        frames = self._whole_frames(None)
        self._context.flush_buffers()
        self.is_damaged, self._stamp = False, None
        return frames

    def _whole_frames(self, packet: Any) -> list[av.VideoFrame]:
        try:
            frames = [] if self.is_damaged else self._context.decode(packet)
        except av.EOFError:
            return []
        except av.FFmpegError:
            frames, self.is_damaged = [], True
        for index, frame in enumerate(frames):
            if frame.is_corrupt or (self._follows_gap(frame.pts) and not frame.key_frame):
                self.is_damaged = True
                return frames[:index]
        return frames

    def _follows_gap(self, stamp: int | None) -> bool:
        """FFmpeg makes up for a frame that is lost whole without a word."""
        before, self._stamp, steps = self._stamp, stamp, self._steps
        if not self._gaps_are_losses or before is None or stamp is None:
            return False
        even = len(steps) == _EVEN_STEPS and 0 < max(steps) <= _EVEN_RATIO * min(steps)
        gap = even and stamp - before >= _GAP_RATIO * max(steps)
        # One loss must not hide the next. Two gaps in a row mean that the camera has slowed down.
        if not gap or self._after_gap:
            steps.append(stamp - before)
        self._after_gap = gap
        return gap


def upright(frame: av.VideoFrame) -> Image.Image:
    check_dimensions(frame.width, frame.height)
    if (factor := frame_reduction((frame.width, frame.height))) > 1:
        scaled = frame.reformat(frame.width // factor, frame.height // factor, "rgb24", interpolation="AREA")
    else:
        scaled = frame
    picture = with_reduction(Image.fromarray(scaled.to_ndarray(format="rgb24")), factor)
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


@contextmanager
def translating_errors(subject: str, stalled: str) -> Iterator[None]:
    try:
        yield
    except (av.ExitError, TimeoutError):
        raise SourceError(stalled) from None
    except av.FFmpegError as error:
        # The whole error quotes the URL, password and all.
        raise SourceError(f"{subject} cannot be read: {error.strerror}.") from None
