"""The HTTP client of snapshot cameras and webhooks."""

import ipaddress
import logging
import ssl
from urllib.request import getproxies, proxy_bypass

import httpx

from edgenode import __version__
from edgenode.settings.urls import Url

HTTP_ERRORS = (httpx.HTTPError, httpx.InvalidURL, OSError)
# A compressed answer could grow past any limit, and a small camera drops idle connections.
_HEADERS = {"User-Agent": f"edgenode/{__version__}", "Accept-Encoding": "identity", "Connection": "close"}

# At INFO it logs every URL whole, and a path or a query may hold a secret.
logging.getLogger("httpx").setLevel(logging.WARNING)


def http_client(context: ssl.SSLContext, timeout_s: float, proxy: str | None = None) -> httpx.Client:
    """It follows no redirect, which could take a frame or a password to another host."""
    return httpx.Client(headers=_HEADERS, verify=context, timeout=timeout_s, proxy=proxy, trust_env=False)


def proxy_for(url: Url) -> str | None:
    """What the environment names, except for a host on the local network."""
    try:
        local = not ipaddress.ip_address(url.host).is_global
    except ValueError:
        local = "." not in url.host or url.host.endswith(".local")
    proxy = None if local or proxy_bypass(url.shown.partition("://")[2]) else getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
