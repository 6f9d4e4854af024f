"""An RTSP camera: its transport, its certificate and its login."""

import errno
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cryptography import x509

from edgenode import limits
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch.sources.decoding import av
from edgenode.watch.sources.frames import Pictures, SourceError
from edgenode.watch.sources.login import challenges
from edgenode.watch.sources.streams import open_stream, stream_pictures
from edgenode.watch.tls import pinned_certificate, tls_context, why_untrusted

_PORTS = {"rtsp": 554, "rtsps": 322}
# What was read while probing is dropped, since nothing tells where in it packets were lost.
# A key frame comes in one burst, which overflows the socket's default buffer.
_UDP = {"rtsp_transport": "udp", "fflags": "nobuffer", "probesize": "32", "buffer_size": str(4 * limits.MIB)}
# Errors that another transport cannot cure.
_FINAL = (av.ExitError, av.HTTPUnauthorizedError, av.HTTPForbiddenError, av.HTTPNotFoundError)


def rtsp_pictures(url: Url, settings: WatchSettings) -> Pictures:
    """Over TCP, which loses no packets, or over UDP if the camera refuses that."""
    target, over_udp = url.scheme + settings.source[len(url.scheme) :], False
    options = {"rtsp_transport": "tcp", "allowed_media_types": "video", **_tls_options(url)}

    def connect() -> av.container.InputContainer:
        nonlocal over_udp
        try:
            return open_stream(target, "rtsp", options, settings.stall_s)
        except av.HTTPUnauthorizedError:
            raise SourceError(
                f"The stream cannot be read: {_why_unauthorized(url, settings.stall_s)}."
            ) from None
        except av.FFmpegError as error:
            # Every failure of TLS is an EIO.
            if url.scheme == "rtsps" and error.errno == errno.EIO:
                cause = why_untrusted(url, "FFmpeg refuses it, or TLS failed")
                raise SourceError(f"The stream cannot be read: {cause}.") from None
            unreachable = isinstance(error, OSError) and error.errno != errno.EPROTONOSUPPORT
            # Over UDP the pictures of an rtsps stream would go unencrypted.
            if url.scheme == "rtsps" or unreachable or isinstance(error, _FINAL):
                raise
        over_udp = True
        return open_stream(target, "rtsp", options | _UDP, settings.stall_s)

    return stream_pictures(
        connect,
        settings.every_s,
        settings.stall_s,
        lambda packets: _marking_losses(packets) if over_udp else packets,
    )


def _marking_losses(packets: Iterator[Any]) -> Iterator[Any]:
    """FFmpeg tells of lost RTP packets only in its log, and its H.265 decoder seldom notices them."""
    # What FFmpeg logs in other threads may quote a URL.
    log = logging.getLogger("libav")
    log.handlers, log.propagate = [logging.NullHandler()], False
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    doubtful = 1  # The first frame began before the log was read.
    with av.logging.Capture() as lines:
        for packet in packets:
            if any("RTP: missed" in message for _, _, message in lines):
                # A frame comes out when the next begins, so the loss is in this one or the next.
                doubtful = 2
            lines.clear()
            yield None if doubtful else packet
            doubtful = max(0, doubtful - 1)


def _tls_options(url: Url) -> dict[str, str]:
    if url.scheme != "rtsps":
        return {}
    options = {"tls_verify": "1"}
    # Without a pin, the same authorities as for every other URL, not those of the machine that built FFmpeg.
    if authorities := url.pin or ssl.get_default_verify_paths().cafile:
        options["ca_file"] = str(authorities)
    if certificate := pinned_certificate(url):
        options["verifyhost"] = _first_name(certificate) or url.host
    return options


def _first_name(certificate: x509.Certificate) -> str:
    """FFmpeg always checks the host's name, so it is told to expect one that the pinned certificate has."""
    names: list[object] = []
    with suppress(x509.ExtensionNotFound):
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = [each.value for each in alternatives if isinstance(each, x509.DNSName | x509.IPAddress)]
    names += [each.value for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    return str(names[0]) if names else ""


def _why_unauthorized(url: Url, timeout_s: float) -> str:
    """FFmpeg answers only the last Digest challenge, and only with MD5. Its error is that of a wrong password."""
    lines: list[str] = []
    with (
        suppress(OSError),
        socket.create_connection((url.host, url.port or _PORTS[url.scheme]), timeout_s) as plain,
    ):
        link = (
            tls_context(url).wrap_socket(plain, server_hostname=url.host) if url.scheme == "rtsps" else plain
        )
        with link:
            link.sendall(
                f"DESCRIBE {url.bare} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n".encode()
            )
            lines = link.recv(limits.STREAM_HEAD_MAX_BYTES).decode("latin-1").splitlines()
    headers = [line.partition(":")[2] for line in lines if line.lower().startswith("www-authenticate:")]
    digests = [each for each in challenges(headers) if each.scheme == "digest"]
    if url.user is not None and digests and digests[-1].algorithm.startswith("SHA"):
        return (
            "the camera asks for Digest with SHA-256, which FFmpeg cannot answer (401). "
            "Set its RTSP digest algorithm to MD5, or watch its HTTP snapshot URL"
        )
    return "the camera refuses the login (401). Check the user and the password in the URL"
