"""What the sync and the async client share: turning an image into a request, and sending it down a line."""

import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from edgenode.client import certified, replies
from edgenode.client.line import Line
from edgenode.client.request import Options, Request
from edgenode.client.result import Result
from edgenode.client.search import find_node
from edgenode.client.session import Session, check_not_forked
from edgenode.errors import EdgenodeError, ImageError, UsageError
from edgenode.images import decode, shrink
from edgenode.images.preprocess import Pixels
from edgenode.options import CONSENSUS, check_request_id
from edgenode.wire import node_pb2 as wire

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | Pixels

SHRINK_THREADS = min(8, os.cpu_count() or 1)


class Dispatcher:
    def __init__(
        self, directory: str | os.PathLike[str] | None, notify: Callable[[Sequence[Request]], None]
    ) -> None:
        """`notify` is called, in any thread, with requests whose `result` has just been set."""
        self.session = Session(directory)
        self._notify = notify
        self._lines: dict[str | None, Line] = {}
        self._lock = threading.Lock()
        self._closed = False
        self._shrinkers = ThreadPoolExecutor(SHRINK_THREADS, "edgenode-shrink")

    def start(
        self, source: Source, options: Options, waiter: object, request_id: str | None = None
    ) -> Request:
        """Raises for wrong usage only. Any other failure becomes the request's result."""
        check_not_forked()
        line = self._lines.get(options.node) or self._open_line(options.node)
        request = Request(options, waiter)
        if request_id is not None:
            if options.mode != CONSENSUS:
                raise UsageError(f"A request id belongs to the consensus mode, not to {options.mode}.")
            check_request_id(request_id)
        if options.mode == CONSENSUS:
            request.request_id = request_id or secrets.token_hex(12)
        try:
            content = _snapshot(source, request)
            if isinstance(content, bytes) and len(content) <= shrink.TRAVEL_BYTES:
                _send(line, request, content, content)
            else:
                request.heavy = True
                self._shrinkers.submit(self._shrink_and_send, line, request, content)
        except EdgenodeError as error:
            self._finish([request], [request.failure(error)])
        return request

    def close(self) -> None:
        with self._lock:
            self._closed = True
            lines, self._lines = self._lines, {}
        self._shrinkers.shutdown(wait=False)
        for line in lines.values():
            line.close()
        self.session.close()

    def _open_line(self, node: str | None) -> Line:
        if node is not None and node not in self.session.membership.by_name:
            find_node(self.session, node)
        with self._lock:
            if self._closed:
                raise UsageError("The client is closed.")
            if node not in self._lines:
                self._lines[node] = Line(self.session, node, self._read_reply, self._finish)
            return self._lines[node]

    def _shrink_and_send(self, line: Line, request: Request, content: bytes | Path | Image.Image) -> None:
        try:
            original = decode.read_file(content) if isinstance(content, Path) else content
            if not self.session.advice.short_side:
                find_node(self.session, request.options.node)
            short_side = self.session.advice.short_side
            if isinstance(original, bytes):
                _send(line, request, shrink.shrink(original, short_side), original)
            else:
                # Pixels are no file that anyone could show to `verify`, so what is sent counts as the original.
                smaller = shrink.shrink_picture(original, short_side)
                _send(line, request, smaller, smaller)
        except EdgenodeError as error:
            self._finish([request], [request.failure(error)])
        except Exception as error:  # Whatever it was, the caller must not wait for ever.
            self._finish([request], [request.failure(ImageError(f"The image cannot be prepared: {error!r}"))])

    def _read_reply(self, node: str, reply: wire.Reply, requests: Sequence[Request]) -> list[Result]:
        if reply.HasField("advice"):
            self.session.follow(node, reply.advice.epoch)
        if requests[0].options.mode == CONSENSUS:
            return certified.read_certified(self.session, reply, requests)
        return replies.read_fused(reply, requests)

    def _finish(self, requests: Sequence[Request], results: Sequence[Result]) -> None:
        for request, result in zip(requests, results, strict=True):
            request.result = result
        if requests:
            self._notify(requests)


def _send(line: Line, request: Request, image: bytes, original: bytes) -> None:
    decode.check_size(len(image))
    request.image = image
    if request.options.mode == CONSENSUS:
        request.original_digest = hashlib.sha256(original).digest()
    line.submit(request)


def _snapshot(source: Source, request: Request) -> bytes | Path | Image.Image:
    """The image as it is now, since the caller may reuse its buffer. A large file is left to be read later."""
    if isinstance(source, np.ndarray):
        is_light = source.ndim < 2 or 3 * source.shape[0] * source.shape[1] <= shrink.TRAVEL_BYTES
        return shrink.as_ppm(source) if is_light else Image.fromarray(shrink.as_rgb(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        request.file, path = os.fspath(source), Path(source)
        return decode.read_file(path) if decode.file_size(path) <= shrink.TRAVEL_BYTES else path
    if isinstance(source, Image.Image):
        picture = decode.as_seen(source)
        return (
            shrink.as_ppm(np.asarray(picture))
            if 3 * picture.width * picture.height <= shrink.TRAVEL_BYTES
            else picture
        )
    raise ImageError(f"An image is a path, bytes, a PIL image or a uint8 array, not {type(source).__name__}.")


def check_many(images: object) -> None:
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise UsageError("classify_many takes several images: put this one in a list, or call classify.")
