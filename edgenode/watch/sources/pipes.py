"""Streams from other programs: standard input, a named pipe, and a Raspberry Pi's camera."""

import os
import select
import shutil
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from edgenode import limits
from edgenode.errors import ImageError
from edgenode.settings.watch import WatchSettings
from edgenode.text import printable
from edgenode.watch.sources.bodies import Body
from edgenode.watch.sources.frames import IDLE_S, Pictures, SourceError

_CHUNK_BYTES = 64 * limits.KIB
# Motion JPEG is the same on every Pi, and needs no decoding between samples. Its default quality is 50.
_RPICAM_FLAGS = (
    "--timeout 0 --nopreview --codec mjpeg --quality 90 --width 1920 --height 1080 --flush --output -"
)
# The exposure settles frame by frame, so too few frames make it slow.
_RPICAM_MIN_FRAMES_PER_S, _RPICAM_MAX_FRAMES_PER_S = 2, 30
_EXIT_S = 2.0


def input_pictures(settings: WatchSettings, stopping: threading.Event) -> Pictures:
    """A stall is waited out, since the stream's header would not come a second time."""
    return _pipe_pictures(0, settings.every_s, limits.WATCH_PERIOD_MAX_S, stopping)


def named_pipe_pictures(path: Path, settings: WatchSettings, stopping: threading.Event) -> Pictures:
    try:
        # Otherwise it would wait for a writer, for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as cause:
        raise SourceError(f"{path} cannot be read: {cause.strerror}.") from None
    try:
        yield from _pipe_pictures(descriptor, settings.every_s, settings.stall_s, stopping)
    finally:
        os.close(descriptor)


def rpicam_program() -> str:
    if program := shutil.which("rpicam-vid") or shutil.which("libcamera-vid"):
        return program
    raise SourceError("rpicam-vid is not on PATH: install it with sudo apt install rpicam-apps.")


def rpicam_pictures(camera: int, settings: WatchSettings, stopping: threading.Event) -> Pictures:
    rate = min(max(1 / settings.every_s, _RPICAM_MIN_FRAMES_PER_S), _RPICAM_MAX_FRAMES_PER_S)
    command = [rpicam_program(), "--camera", str(camera), "--framerate", f"{rate:g}", *_RPICAM_FLAGS.split()]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as process:
        assert process.stdout and process.stderr
        last_line: deque[bytes] = deque(maxlen=1)
        lines = iter(partial(process.stderr.readline, limits.STREAM_HEAD_MAX_BYTES), b"")
        listener = threading.Thread(target=last_line.extend, args=(filter(bytes.strip, lines),), daemon=True)
        listener.start()
        try:
            yield from _pipe_pictures(process.stdout.fileno(), settings.every_s, settings.stall_s, stopping)
        except SourceError:
            listener.join(_EXIT_S)
            if listener.is_alive():
                raise
        finally:
            # It has nothing to save, and the kernel releases the camera.
            process.kill()
            listener.join(_EXIT_S)
    said = printable(b"".join(last_line).decode(errors="replace").strip())
    raise SourceError(f"rpicam-vid has stopped: {said.rstrip('.') or 'it gave no reason'}.")


def _pipe_pictures(descriptor: int, every_s: float, stall_s: float, stopping: threading.Event) -> Pictures:
    try:
        yield from Body(_chunks(descriptor, stall_s, stopping), every_s, stall_s).pictures()
    except TimeoutError:
        raise SourceError(f"The stream has stalled: no frame came for {stall_s:g} s.") from None
    except ImageError as error:
        raise SourceError(f"The stream is not H.264, H.265, MPEG-TS, FLV or Motion JPEG. {error}") from None


def _chunks(descriptor: int, stall_s: float, stopping: threading.Event) -> Iterator[bytes]:
    read_s = time.monotonic()
    while not stopping.is_set():
        if select.select([descriptor], [], [], IDLE_S / 2)[0]:
            yield os.read(descriptor, _CHUNK_BYTES)
            read_s = time.monotonic()
        elif time.monotonic() - read_s > stall_s:
            raise TimeoutError
