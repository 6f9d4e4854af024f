"""A camera that gives one picture for each HTTP request, or a Motion JPEG stream."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing

import httpx

from edgenode.errors import ImageError
from edgenode.images.decode import check_size, decode
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch.http_client import HTTP_ERRORS, http_client
from edgenode.watch.sources.frames import Pictures, SourceError
from edgenode.watch.tls import tls_context, why_unreachable


def snapshot_pictures(url: Url, settings: WatchSettings, stopping: threading.Event) -> Pictures:
    context = tls_context(url)
    while not stopping.is_set():
        asked_s = time.monotonic()
        try:
            with (
                http_client(context, settings.stall_s) as client,
                closing(_get(client, url)) as response,
                closing(_BoundedReader(response.iter_raw(), settings.stall_s)) as reader,
            ):
                if not response.is_success:
                    raise SourceError(f"The camera gives no picture: HTTP status {response.status_code}.")
                if response.headers.get("Content-Type", "").lower().startswith("multipart/"):
                    from edgenode.watch.sources.video import live_pictures

                    # FFmpeg gets only the bytes: its own client follows redirects and trusts any certificate.
                    # Without this option it studies dozens of frames first, which looks like a stall.
                    yield from live_pictures(
                        reader, "mpjpeg", {"probesize": "32"}, settings, reader.next_frame
                    )
                    return
                picture = decode(b"".join(iter(reader.read, b"")))
        except ImageError as error:
            raise SourceError(f"The camera's picture cannot be used. {error}") from None
        except HTTP_ERRORS as error:
            raise SourceError(f"The camera gives no picture: {why_unreachable(url, error)}.") from None
        yield picture
        stopping.wait(asked_s + settings.every_s - time.monotonic())


def _get(client: httpx.Client, url: Url) -> httpx.Response:
    """Logs in as the camera asks. Left to itself, httpx would read the body of a 401, however long."""
    response = client.send(client.build_request("GET", url.bare), stream=True)
    if response.status_code != httpx.codes.UNAUTHORIZED or url.user is None:
        return response
    response.close()
    challenges = [each.lower() for each in response.headers.get_list("WWW-Authenticate")]
    if any(each.startswith("digest ") for each in challenges):
        flow = httpx.DigestAuth(url.user, url.password).auth_flow(response.request)
        next(flow)
        return client.send(flow.send(response), stream=True)
    if any("basic " in each for each in challenges):
        return client.send(response.request, auth=(url.user, url.password), stream=True)
    return response


class _BoundedReader:
    """An answer's body as a file, in which each frame is limited in bytes and in time.

    A failure reads as the end, and `close` raises it: FFmpeg reads on after an error, and PyAV prints each.
    """

    def __init__(self, chunks: Iterator[bytes], stall_s: float) -> None:
        self._chunks, self._stall_s, self._unread = chunks, stall_s, b""
        self._failure: Exception | None = None
        self.next_frame()

    def next_frame(self) -> None:
        self._bytes, self._deadline_s = 0, time.monotonic() + self._stall_s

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

    def close(self) -> None:
        if self._failure:
            raise self._failure
