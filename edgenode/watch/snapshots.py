"""A camera that gives one picture for each HTTP request."""

import threading
import time
import urllib.error
import urllib.request

from edgenode.errors import ImageError
from edgenode.images.decode import check_size, decode
from edgenode.watch import web
from edgenode.watch.addresses import Url
from edgenode.watch.frames import Pictures, SourceError
from edgenode.watch.settings import WatchSettings

_CHUNK_BYTES = 65_536


def snapshot_pictures(url: Url, settings: WatchSettings, stopping: threading.Event) -> Pictures:
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if url.user is not None:
        passwords.add_password(None, url.shown, url.user, url.password)
    opener = web.new_opener(
        url,
        urllib.request.HTTPDigestAuthHandler(passwords),
        urllib.request.HTTPBasicAuthHandler(passwords),
        proxied=False,
    )
    while not stopping.is_set():
        asked_s = time.monotonic()
        content = _fetch(opener, url, settings.stall_s)
        if content is None:
            from edgenode.watch.video import live_pictures

            yield from live_pictures(settings.source, settings)
            return
        try:
            yield decode(content)
        except ImageError as error:
            raise SourceError(f"The snapshot cannot be used. {error}") from None
        stopping.wait(asked_s + settings.every_s - time.monotonic())


def _fetch(opener: urllib.request.OpenerDirector, url: Url, timeout_s: float) -> bytes | None:
    """None if the URL is a Motion JPEG stream, which has no end to wait for."""
    deadline, content = time.monotonic() + timeout_s, bytearray()
    try:
        with opener.open(url.bare, timeout=timeout_s) as response:
            if response.headers.get_content_maintype() == "multipart":
                return None
            while chunk := response.read1(_CHUNK_BYTES):
                content += chunk
                check_size(len(content))
                if time.monotonic() > deadline:
                    raise TimeoutError
    except web.FAILURES as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        raise SourceError(f"The camera gives no snapshot: {web.reason(error)}.") from None
    return bytes(content)
