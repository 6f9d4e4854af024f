"""URLs that may hold secrets."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from edgenode.errors import EdgenodeError, SettingsError


@dataclass(frozen=True)
class Url:
    """A checked URL, in parts, so that its secrets stay out of logs and messages."""

    # The setting that it came from.
    key: str
    scheme: str
    host: str
    port: int | None
    # Cameras and webhooks also keep secrets in the path and the query, so only this is ever shown.
    shown: str
    # The URL without its user and password.
    bare: str = field(repr=False)
    user: str | None = field(repr=False)
    password: str = field(repr=False)
    # A PEM file with the only certificate that the server may show.
    pin: Path | None


def safe_sentence(error: Exception, action: str) -> str:
    """Only the type of another library's error is told, since its text may quote a URL."""
    return str(error) if isinstance(error, EdgenodeError) else f"{action} failed ({type(error).__name__})."


def parse_url(text: str, key: str, schemes: tuple[str, ...], pin: Path | None) -> Url:
    """A mistake is described without quoting the URL."""
    invalid = SettingsError(
        f"{key} is not a valid URL: check its host and port, and percent-encode any special "
        "character in its password or path (@ is %40, / is %2F, # is %23)."
    )
    try:
        parts = urlsplit(text)
        port, host = parts.port, parts.hostname
        (host or "").encode("idna")
    except ValueError:
        raise invalid from None
    if parts.scheme not in schemes:
        raise SettingsError(f"{key} is a URL that starts with {':// or '.join(schemes)}://.")
    if not host or _is_cut_in_the_password(parts) or not re.fullmatch("[!-~]+", text):
        raise invalid
    place = parts.netloc.rpartition("@")[2]
    return Url(
        key=key,
        scheme=parts.scheme,
        host=host,
        port=port,
        shown=f"{parts.scheme}://{place}",
        bare=parts._replace(netloc=place, fragment="").geturl(),
        user=None if parts.username is None else unquote(parts.username),
        password=unquote(parts.password or ""),
        pin=pin,
    )


def _is_cut_in_the_password(parts: SplitResult) -> bool:
    """A "/", "?" or "#" in a password ends the host early, so part of the login would be shown as the host.

    An "@" then comes later. One in a query's value, or after what can only be a host, is taken as it stands.
    """
    if "@" in parts.fragment:
        return True
    host = parts.hostname or ""
    may_be_login = ":" in parts.netloc and host != "localhost" and not set(host) & set(".:")
    return may_be_login and "@" in parts.path + (parts.query.partition("=")[0] if parts.path else parts.query)
