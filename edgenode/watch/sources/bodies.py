"""Bytes that come over HTTP or a pipe. Their start tells what they hold, since a Content-Type is often wrong."""

import re
import time
from collections.abc import Iterator
from functools import partial

from edgenode import limits
from edgenode.images.decode import check_size, decode_frame
from edgenode.watch.sources.frames import Pictures, SourceError
from edgenode.watch.sources.mjpeg import JPEG_START, jpeg_pictures

_TEXT = re.compile(rb"[\t\r\n -~]*")
# Enough for the second packet of MPEG-TS, which tells it from a GIF.
_TS_HEAD_BYTES, _HEAD_BYTES = 189, 12
_VIDEO = re.compile(
    rb"FLV\x01|G.{187}G|\x00?\x00\x00\x01[^\x00]|\x1aE\xdf\xa3|RIFF....AVI |....ftyp(?!hei|hev|mif1|msf1|avi)",
    re.DOTALL,
)
# No playlist, which would make FFmpeg open other files and URLs.
_DEMUXERS = {"format_whitelist": "flv,live_flv,mpegts,mpeg,h264,hevc,m4v,matroska,avi,mov,asf,ogg,nut"}


class Body:
    """One picture, Motion JPEG or video, in which each frame is limited in bytes and in time.

    A failure reads as the end, and is raised afterwards: FFmpeg reads on after an error, and PyAV prints each.
    """

    def __init__(self, chunks: Iterator[bytes], every_s: float, stall_s: float) -> None:
        self._chunks, self._every_s, self._stall_s, self._unread = chunks, every_s, stall_s, b""
        self._failure: Exception | None = None
        # Whether it is a picture with nothing before it, and so may end without having failed.
        self.is_snapshot = False
        self._bytes, self._deadline_s = 0, time.monotonic() + stall_s

    def pictures(self, content_type: str = "") -> Pictures:
        try:
            yield from self._pictures(self._head(), content_type)
        except Exception:
            if not self._failure:
                raise
        if self._failure:
            raise self._failure

    def read(self, size: int | None = None) -> bytes:
        try:
            check_size(self._bytes)
            if time.monotonic() > self._deadline_s:
                raise TimeoutError
            unread = self._unread or next(self._chunks, b"")
        except Exception as error:
            self._failure, unread = self._failure or error, b""
        part = unread[:size]
        self._unread, self._bytes = unread[len(part) :], self._bytes + len(part)
        return part

    def _pictures(self, head: bytes, content_type: str) -> Pictures:
        text_bytes, multipart = _text_bytes(head), content_type.startswith("multipart/")
        has_jpeg = head.startswith(JPEG_START, text_bytes)
        if not head:
            raise SourceError("The source sent nothing.")
        if head.startswith(b"#EXTM3U"):
            raise SourceError("The source is an HLS playlist: give the camera's RTSP, FLV or snapshot URL.")
        if _VIDEO.match(head) or (content_type.startswith("video/") and not has_jpeg):
            from edgenode.watch.sources.streams import open_stream, stream_pictures

            # FFmpeg gets only the bytes: its own client follows redirects and trusts any certificate.
            connect = partial(open_stream, self, None, _DEMUXERS, self._stall_s)
            yield from stream_pictures(connect, self._every_s, self._stall_s, self._counting)
        elif has_jpeg or multipart:
            self.is_snapshot = not (text_bytes or multipart)
            yield from jpeg_pictures(iter(self.read, b""), self._every_s, self._next_frame)
        else:
            self.is_snapshot = True
            yield decode_frame(b"".join(iter(self.read, b"")))

    def _head(self) -> bytes:
        """Up to a little past any part headers. It is left to be read again."""
        head = b""
        while len(head) < limits.STREAM_HEAD_MAX_BYTES and (part := self.read()):
            head += part
            if len(head) >= max(_text_bytes(head) + _HEAD_BYTES, _TS_HEAD_BYTES if head[:1] == b"G" else 0):
                break
        self._unread, self._bytes = head, 0
        return head

    def _counting(self, packets: Iterator[object]) -> Iterator[object]:
        for packet in packets:
            self._next_frame()
            yield packet

    def _next_frame(self) -> None:
        self._bytes, self._deadline_s = 0, time.monotonic() + self._stall_s


def _text_bytes(head: bytes) -> int:
    return text.end() if (text := _TEXT.match(head)) else 0
