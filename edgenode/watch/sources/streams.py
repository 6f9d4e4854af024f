"""Live video. One thread takes packets as they come, so that a slow decoder builds no backlog."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from edgenode import limits
from edgenode.watch.sources.decoding import LENIENT, Decoder, av, translating_errors, upright
from edgenode.watch.sources.frames import IDLE_S, FrameSampler, Pictures, SourceError

# Key frames that come this many periods apart, or less, are all that is decoded.
_KEY_FRAME_PERIODS = 1.25
# What a packet takes beside its content.
_PACKET_BYTES = 1024
# By default FFmpeg studies a stream for 5 s or more, which looks like a stall.
_BRIEF_PROBE = {"analyzeduration": "500000"}


class _Waiting(NamedTuple):
    """A packet in the queue."""

    packet: Any
    arrived_s: float
    follows_drop: bool


class _PacketQueue:
    """The packets since the last key frame that have not been decoded. What it drops, it drops up to a key frame."""

    def __init__(self) -> None:
        self._packets: deque[_Waiting] = deque()
        self._changed = threading.Condition()
        self._bytes, self._key_s, self._dropping = 0, -math.inf, True
        self.arrived_s = time.monotonic()
        self.is_closed = False

    def __bool__(self) -> bool:
        return bool(self._packets)

    def put(self, packet: Any) -> None:
        with self._changed:
            now = self.arrived_s = time.monotonic()
            lag_s = now - self._packets[0].arrived_s if self._packets else 0
            if packet.is_keyframe or lag_s > limits.STREAM_MAX_LAG_S or self._bytes > limits.STREAM_MAX_BYTES:
                self._dropping |= bool(self._packets)
                self._packets.clear()
                self._bytes = 0
            if packet.is_keyframe:
                self._key_s = now
            elif self._dropping:
                return
            self._packets.append(_Waiting(packet, now, self._dropping))
            self._bytes, self._dropping = self._bytes + packet.size + _PACKET_BYTES, False
            if len(self._packets) == 1:
                self._changed.notify()

    def put_loss(self) -> None:
        with self._changed:
            self.arrived_s, self._dropping = time.monotonic(), True

    def get(self, hold_s: float) -> _Waiting | None:
        """Holds back the packets after a key frame for `hold_s`, in case the next key frame makes them needless."""
        with self._changed:
            held_s = self._key_s + hold_s - time.monotonic()
            if not self._packets:
                self._changed.wait(0 if self.is_closed else IDLE_S)
            elif held_s > 0 and not (self._packets[0].packet.is_keyframe or self.is_closed):
                self._changed.wait(min(held_s, IDLE_S))
            else:
                self._bytes -= self._packets[0].packet.size + _PACKET_BYTES
                return self._packets.popleft()
        return None

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify()


class _SamplingDecoder:
    """Decodes no more of a queue than the samples need."""

    def __init__(self, decoder: Decoder, queue: _PacketQueue, every_s: float) -> None:
        self._decoder, self._queue, self._every_s = decoder, queue, every_s
        self._sampler = FrameSampler(every_s)
        self._hold_s = min(_KEY_FRAME_PERIODS * every_s, limits.STREAM_MAX_LAG_S / 2)
        # The last key frame, until the packets after it turn out to be needed.
        self._key: Any = None
        # When the decoder last had nothing to do.
        self._idle_s = time.monotonic()

    def next_sample(self) -> av.VideoFrame | None:
        """None after each step that gives no sample."""
        decoder, waiting = self._decoder, self._queue.get(self._hold_s)
        if not waiting:
            self._idle_s = time.monotonic()
            return None
        if waiting.packet.is_keyframe and self._hold_s:
            return self._key_frame_alone(waiting.packet)
        frames = decoder.restart() if waiting.follows_drop or self._key else []
        if self._key:
            frames, self._key = decoder.decode(self._key), None
        frames = decoder.decode(waiting.packet) or frames
        now = time.monotonic()
        # A newer frame is on its way, unless the decoder cannot catch up.
        if not frames or (self._queue and now - self._idle_s < self._every_s):
            return None
        return frames[-1] if self._sampler.takes(now) else None

    def _key_frame_alone(self, packet: Any) -> av.VideoFrame | None:
        decoder, self._key = self._decoder, packet
        # Early by a little, or one that comes once a period would be missed at every jitter.
        now, early_s = time.monotonic(), self._every_s / 2
        if not self._sampler.is_due(now + early_s):
            return None
        decoder.restart()
        frames = decoder.decode(packet)
        if not (frames or decoder.is_damaged or (frames := decoder.restart())):
            self._hold_s = 0  # Its key frames are not whole pictures, as with intra refresh.
        return frames[-1] if frames and self._sampler.takes(now, early_s) else None


def open_stream(
    target: Any, demuxer: str | None, options: dict[str, str], stall_s: float
) -> av.container.InputContainer:
    # Given as `options`, they would crash PyAV 16 on a format that declares its streams late, as FLV does.
    container: av.container.InputContainer = av.open(
        target, "r", demuxer, container_options=_BRIEF_PROBE | options, timeout=stall_s, **LENIENT
    )
    return container


def device_pictures(path: str, every_s: float, stall_s: float) -> Pictures:
    return stream_pictures(lambda: open_stream(path, "v4l2", {}, stall_s), every_s, stall_s)


def stream_pictures(
    connect: Callable[[], AbstractContextManager[av.container.InputContainer]],
    every_s: float,
    stall_s: float,
    packets: Callable[[Iterator[Any]], Iterator[Any]] = iter,
) -> Pictures:
    """`packets` sees each packet as it arrives, and may put None in the place of one that was damaged."""
    stalled = f"The stream has stalled: no frame came for {stall_s:g} s."
    queue = _PacketQueue()
    failures: list[Exception] = []

    def receive() -> None:
        try:
            for packet in packets(container.demux(decoder.stream)):
                if queue.is_closed:
                    break
                if packet is None:
                    queue.put_loss()
                elif packet.size:
                    queue.put(packet)
        except Exception as error:
            failures.append(error)
        queue.close()

    with translating_errors("The stream", stalled), connect() as container:
        decoder = Decoder(container, gaps_are_losses=True)
        sampling, sampled_s = _SamplingDecoder(decoder, queue, every_s), time.monotonic()
        receiver = threading.Thread(target=receive, name="packets", daemon=True)
        queue.arrived_s = sampled_s
        receiver.start()
        try:
            while not queue.is_closed or queue:
                if frame := sampling.next_sample():
                    yield upright(frame)
                    sampled_s = time.monotonic()
                elif time.monotonic() - queue.arrived_s > stall_s:
                    break
                elif queue.arrived_s - sampled_s > 2 * every_s + stall_s:
                    raise SourceError(
                        f"The stream gave no whole picture for {stall_s:g} s: "
                        "it loses packets, or its key frames are too far apart."
                    )
        finally:
            queue.close()
            receiver.join()
        if failures:
            raise failures[0]
        # FFmpeg's RTSP reader turns a timeout into a plain end of the stream.
        if time.monotonic() - queue.arrived_s >= stall_s:
            raise SourceError(stalled)
