"""An HTTP camera, which gives one picture for each request, Motion JPEG or video."""

import threading
import time
from contextlib import closing

import httpx

from edgenode.errors import ImageError
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch.http_client import HTTP_ERRORS, http_client
from edgenode.watch.sources.bodies import Body
from edgenode.watch.sources.frames import Pictures, SourceError
from edgenode.watch.sources.login import Challenge, challenges
from edgenode.watch.tls import tls_context, why_unreachable

# Those that httpx can answer, the strongest first.
_DIGEST_ALGORITHMS = ("SHA-256", "SHA-256-SESS", "MD5", "MD5-SESS")


def snapshot_pictures(url: Url, settings: WatchSettings, stopping: threading.Event) -> Pictures:
    context = tls_context(url)
    while not stopping.is_set():
        asked_s = time.monotonic()
        try:
            with http_client(context, settings.stall_s) as client, closing(_get(client, url)) as response:
                if not response.is_success:
                    raise SourceError(f"The camera gives no picture: HTTP status {response.status_code}.")
                body = Body(response.iter_raw(), settings.every_s, settings.stall_s)
                yield from body.pictures(response.headers.get("Content-Type", "").lower())
        except ImageError as error:
            raise SourceError(f"The camera's picture cannot be used. {error}") from None
        except HTTP_ERRORS as error:
            raise SourceError(f"The camera gives no picture: {why_unreachable(url, error)}.") from None
        if not body.is_snapshot:
            return
        stopping.wait(asked_s + settings.every_s - time.monotonic())


def _get(client: httpx.Client, url: Url) -> httpx.Response:
    """Logs in as the camera asks. Left to itself, httpx would read the body of a 401, however long."""
    response = client.send(client.build_request("GET", url.bare), stream=True)
    if response.status_code != httpx.codes.UNAUTHORIZED or url.user is None:
        return response
    response.close()
    offered = challenges(response.headers.get_list("WWW-Authenticate"))
    if digests := [each for each in offered if _is_usable_digest(each)]:
        chosen = min(digests, key=lambda each: _DIGEST_ALGORITHMS.index(each.algorithm))
        # httpx reads only the first header, and takes all of it for one challenge.
        fields = ", ".join(f'{name}="{value}"' for name, value in chosen.parameters.items())
        response.headers["WWW-Authenticate"] = f"Digest {fields}"
        flow = httpx.DigestAuth(url.user, url.password).auth_flow(response.request)
        next(flow)
        return client.send(flow.send(response), stream=True)
    if any(each.scheme == "basic" for each in offered):
        return client.send(response.request, auth=(url.user, url.password), stream=True)
    raise SourceError(
        "The camera gives no picture: HTTP status 401, with no login that edgenode knows. "
        "Set it to Basic, or to Digest with MD5 or SHA-256."
    )


def _is_usable_digest(challenge: Challenge) -> bool:
    qualities = challenge.parameters.get("qop", "auth").replace(" ", "").split(",")
    return challenge.scheme == "digest" and challenge.algorithm in _DIGEST_ALGORITHMS and "auth" in qualities
