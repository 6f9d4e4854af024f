"""A camera that gives one picture for each HTTP request, or a Motion JPEG stream."""

import threading
import time
import urllib.error
import urllib.request
from http.client import HTTPResponse

from edgenode.errors import ImageError
from edgenode.images.decode import check_size, decode
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch import network
from edgenode.watch.sources.frames import Pictures, SourceError

_CHUNK_BYTES = 65_536


def snapshot_pictures(url: Url, settings: WatchSettings, stopping: threading.Event) -> Pictures:
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if url.user is not None:
        passwords.add_password(None, url.shown, url.user, url.password)
    opener = network.new_opener(
        url,
        urllib.request.HTTPDigestAuthHandler(passwords),
        urllib.request.HTTPBasicAuthHandler(passwords),
        proxied=False,
    )
    while not stopping.is_set():
        asked_s = time.monotonic()
        try:
            with opener.open(url.bare, timeout=settings.stall_s) as response:
                if response.headers.get_content_maintype() == "multipart":
                    from edgenode.watch.sources.video import motion_jpeg_pictures

                    yield from motion_jpeg_pictures(response.read1, settings)
                    return
                picture = decode(_read(response, asked_s + settings.stall_s))
        except ImageError as error:
            raise SourceError(f"The camera's picture cannot be used. {error}") from None
        except network.FAILURES as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()
            raise SourceError(f"The camera gives no picture: {network.reason(error)}.") from None
        yield picture
        stopping.wait(asked_s + settings.every_s - time.monotonic())


def _read(response: HTTPResponse, deadline_s: float) -> bytes:
    content = bytearray()
    while chunk := response.read1(_CHUNK_BYTES):
        content += chunk
        check_size(len(content))
        if time.monotonic() > deadline_s:
            raise TimeoutError
    return bytes(content)
