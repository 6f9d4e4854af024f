"""Which certificate a camera, a webhook or a broker must show, and why a connection to one failed."""

import ssl
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from edgenode import limits
from edgenode.errors import SettingsError
from edgenode.settings.urls import Url


def pinned_certificate(url: Url) -> x509.Certificate | None:
    if url.pin is None:
        return None
    try:
        with url.pin.open("rb") as file:
            certificate, *others = x509.load_pem_x509_certificates(file.read(limits.SETTINGS_MAX_BYTES))
    except OSError as cause:
        raise SettingsError(f"The pinned certificate {url.pin} cannot be read: {cause.strerror}.") from None
    except (ValueError, x509.InvalidVersion):
        raise SettingsError(f"{url.pin} is not a PEM certificate, with a BEGIN CERTIFICATE line.") from None
    if others:
        raise SettingsError(f"{url.pin} holds several certificates: keep only the server's own, the first.")
    return certificate


def tls_context(url: Url) -> ssl.SSLContext:
    """With a pin, it accepts that certificate alone, whatever its issuer, names and dates."""
    context, certificate = ssl.create_default_context(), pinned_certificate(url)
    # From Python 3.13 this flag refuses most home-made authorities, which would stop alerts at an upgrade.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate is None:
        return context

    def pinning(base: Any) -> type:
        def do_handshake(connection: Any, *arguments: bool) -> None:
            base.do_handshake(connection, *arguments)
            if connection.getpeercert(binary_form=True) != certificate.public_bytes(Encoding.DER):
                raise ssl.SSLCertVerificationError

        return type(f"Pinned{base.__name__}", (base,), {"do_handshake": do_handshake})

    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # An SSLObject stands in for the socket inside another TLS connection, as through an https:// proxy.
    context.sslsocket_class, context.sslobject_class = pinning(ssl.SSLSocket), pinning(ssl.SSLObject)
    return context


def why_untrusted(url: Url, detail: str) -> str:
    if url.pin:
        return f"its certificate is not trusted ({detail or 'it differs from the pin'}): {url.pin} is pinned"
    remedy = f"--pin-{url.key} FILE, or pin_{url.key} in node.toml"
    return f"its certificate is not trusted ({detail}). If it is the right one, pin it with {remedy}"


def why_unreachable(url: Url, error: BaseException) -> str:
    """In words that cannot quote the URL. httpx wraps the socket's own error, which says the most."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return why_untrusted(url, getattr(error, "verify_message", "").rstrip("."))
    if error.__context__ and not isinstance(error, OSError):
        return why_unreachable(url, error.__context__)
    return getattr(error, "strerror", None) or type(error).__name__
