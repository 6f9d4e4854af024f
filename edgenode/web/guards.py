"""Middleware for a server on 127.0.0.1 that acts with a member's key, and so must answer only its owner."""

import os
import socket
import sys
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from edgenode.cluster import addresses
from edgenode.errors import EdgenodeError, ImageError, OverloadedError, UsageError
from edgenode.web.wording import as_sentence

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATUSES: dict[type[Exception], int] = {ImageError: 400, UsageError: 400, OverloadedError: 429}
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_ESTABLISHED = "01"


@web.middleware
async def security_headers(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Goes before `json_errors`, so that a refusal has them too."""
    response = await handler(request)
    response.headers.update(_SECURITY_HEADERS)
    return response


@web.middleware
async def json_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answers a refusal or an EdgenodeError with {"error": MESSAGE}."""
    try:
        return await handler(request)
    except web.HTTPError as refusal:
        return web.json_response({"error": refusal.text}, status=refusal.status)
    except (EdgenodeError, OSError) as error:
        return web.json_response({"error": as_sentence(error)}, status=_STATUSES.get(type(error), 503))


@web.middleware
async def same_user(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every account can dial 127.0.0.1. Root, this user and the user behind sudo can read the keys anyway."""
    ends = request.get_extra_info("peername"), request.get_extra_info("sockname")
    if not all(ends) or _peer_uid(*ends) not in ("0", str(os.geteuid()), os.environ.get("SUDO_UID", "0")):
        raise web.HTTPForbidden(text="Only the user who started this server may use it.")
    return await handler(request)


@web.middleware
async def same_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuses what another website has a browser send, by the Host, Origin and Sec-Fetch-Site headers."""
    host = request.headers.get("Host", "")
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")
    is_own = origin in (None, f"http://{host}") and site in (None, "same-origin", "none")
    # A link on another site may lead to the front page. What then loads is out of that site's reach.
    if not _names_loopback(host) or not (is_own or (request.method, request.path) == ("GET", "/")):
        raise web.HTTPForbidden(text="Only this server's own page may use it, at 127.0.0.1.")
    return await handler(request)


def _names_loopback(host: str) -> bool:
    """Any other name has reached this address by DNS rebinding. The port may differ, through an SSH tunnel."""
    try:
        return addresses.split(addresses.normalized(host))[0] in _LOOPBACK_HOSTS
    except UsageError:
        return False


def _peer_uid(theirs: tuple[str, int], ours: tuple[str, int]) -> str | None:
    """A socket that has been closed shows as root's, so only an open one counts."""
    # An IPv6 socket can dial an IPv4 address, and is then listed with a prefix.
    for table, prefix in (("tcp", ""), ("tcp6", "0" * 16 + _as_word(b"\0\0\xff\xff"))):
        path = Path("/proc/net", table)
        wanted = [prefix + _as_listed(theirs), prefix + _as_listed(ours), _ESTABLISHED]
        for fields in map(str.split, path.read_text().splitlines() if path.exists() else ()):
            if fields[1:4] == wanted:
                return fields[7]
    return None


def _as_listed(address: tuple[str, int]) -> str:
    return f"{_as_word(socket.inet_aton(address[0]))}:{address[1]:04X}"


def _as_word(raw: bytes) -> str:
    return f"{int.from_bytes(raw, sys.byteorder):08X}"
