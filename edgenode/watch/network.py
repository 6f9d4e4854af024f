"""HTTP requests, for snapshot cameras and webhooks."""

import base64
import http.client
import ipaddress
import ssl
import urllib.error
import urllib.request
from typing import Any

from edgenode import __version__
from edgenode.settings.urls import Url

USER_AGENT = f"edgenode/{__version__}"
# What opening a URL or reading its answer can raise. urllib raises ValueError for a challenge it does not know.
FAILURES = (OSError, http.client.HTTPException, ValueError)


def new_opener(
    url: Url, *handlers: urllib.request.BaseHandler, proxied: bool
) -> urllib.request.OpenerDirector:
    """It follows no redirect, which could take a frame or a password to another host."""
    opener = urllib.request.OpenerDirector()
    opener.addheaders = [("User-Agent", USER_AGENT)]
    for handler in (
        urllib.request.ProxyHandler(None if proxied and not _is_local(url.host) else {}),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.HTTPDefaultErrorHandler(),
        *handlers,
    ):
        opener.add_handler(handler)
    return opener


def basic_authorization(url: Url) -> dict[str, str]:
    if url.user is None:
        return {}
    return {"Authorization": "Basic " + base64.b64encode(f"{url.user}:{url.password}".encode()).decode()}


def reason(error: Any) -> str:
    """In words that cannot quote the URL."""
    if isinstance(error, urllib.error.HTTPError):
        return f"HTTP status {error.code}"
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    if isinstance(cause, TimeoutError):
        return "no answer in time"
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({cause.verify_message.rstrip('.')})"
    return getattr(cause, "strerror", None) or type(cause).__name__


def _is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(".local")
