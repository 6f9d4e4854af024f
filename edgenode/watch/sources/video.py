"""RTSP and Motion JPEG streams, camera devices and video files, through PyAV."""

import errno
import math
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cryptography import x509
from PIL import Image

from edgenode.errors import MissingExtraError
from edgenode.images.decode import check_dimensions
from edgenode.problems import Problems
from edgenode.settings.urls import Url
from edgenode.settings.watch import WatchSettings
from edgenode.watch.sources.frames import Frame, FrameSampler, Pictures, SourceError
from edgenode.watch.tls import pinned_certificate, why_untrusted

try:
    import av
except ImportError:
    raise MissingExtraError("camera", "Reading video") from None

_ASSUMED_FRAME_S = 1 / 25
# Cameras write titles in any encoding. PyAV 19 accepts them by itself, and no longer has this keyword.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def rtsp_pictures(url: Url, settings: WatchSettings) -> Pictures:
    # Over UDP, lost packets smear the picture, and a model may take the smear for something.
    options = {"rtsp_transport": "tcp", "allowed_media_types": "video"}
    if url.scheme == "rtsps":
        options["tls_verify"] = "1"
        # Without a pin, the same authorities as for every other URL, not those of the machine that built FFmpeg.
        if authorities := url.pin or ssl.get_default_verify_paths().cafile:
            options["ca_file"] = str(authorities)
        if certificate := pinned_certificate(url):
            options["verifyhost"] = _first_name(certificate) or url.host
    return live_pictures(url.scheme + settings.source[len(url.scheme) :], "rtsp", options, settings)


def _first_name(certificate: x509.Certificate) -> str:
    """FFmpeg always checks the host's name, so it is told to expect one that the pinned certificate has."""
    names: list[object] = []
    with suppress(x509.ExtensionNotFound):
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = [each.value for each in alternatives if isinstance(each, x509.DNSName | x509.IPAddress)]
    names += [each.value for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    return str(names[0]) if names else ""


def file_frames(
    path: Path, settings: WatchSettings, problems: Problems, stopping: threading.Event
) -> Iterator[Frame]:
    """Sampled by the video's own clock, and as fast as the cluster answers."""
    sampler, time_s, stamp_s = FrameSampler(settings.every_s), 0.0, math.inf
    with (
        _translating_errors(str(path), f"{path} cannot be read in time."),
        av.open(f"file:{path}", "r", **_LENIENT) as container,
    ):
        for frames in _decoded(container):
            for frame in frames:
                if stopping.is_set():
                    return
                # Stamps may be missing, and they start again where recordings were joined.
                before_s, stamp_s = stamp_s, math.inf if frame.time is None else frame.time
                time_s += stamp_s - before_s if before_s < stamp_s < math.inf else _ASSUMED_FRAME_S
                if sampler.takes(time_s):
                    yield Frame(_upright(frame), time_s)
    if not time_s:
        raise SourceError(f"{path} holds no frame that can be decoded.")


def live_pictures(
    target: Any,
    demuxer: str,
    options: dict[str, str],
    settings: WatchSettings,
    on_packet: Callable[[], None] = lambda: None,
) -> Pictures:
    """Every frame is decoded, since each builds on the one before. Only the sampled ones are converted."""
    stalled = f"The stream has stalled: no frame came for {settings.stall_s:g} s."
    with (
        _translating_errors("The stream", stalled, settings.source_url()),
        av.open(target, "r", demuxer, options, timeout=settings.stall_s, **_LENIENT) as container,
    ):
        sampler, decoded_s = FrameSampler(settings.every_s), time.monotonic()
        for frames in _decoded(container):
            now = time.monotonic()
            if frames:
                decoded_s = now
                if sampler.takes(now):
                    yield _upright(frames[-1])
            elif now - decoded_s > settings.stall_s:
                raise SourceError(stalled)
            on_packet()
        # FFmpeg's RTSP reader turns a timeout into a plain end of the stream.
        if time.monotonic() - decoded_s >= settings.stall_s:
            raise SourceError(stalled)


def _decoded(container: av.container.InputContainer) -> Iterator[list[av.VideoFrame]]:
    """The frames of each packet; none for a damaged one."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream):
        raise SourceError("The source holds no video.")
    for packet in container.demux(stream):
        try:
            yield packet.decode()
        except av.FFmpegError:
            yield []


def _upright(frame: av.VideoFrame) -> Image.Image:
    check_dimensions(frame.width, frame.height)
    picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


@contextmanager
def _translating_errors(subject: str, stalled: str, url: Url | None = None) -> Iterator[None]:
    try:
        yield
    except (av.ExitError, TimeoutError):
        raise SourceError(stalled) from None
    except av.FFmpegError as error:
        # The whole error quotes the URL, password and all. Every failure of TLS is an EIO.
        cause = error.strerror
        if url and url.scheme == "rtsps" and error.errno == errno.EIO:
            cause = why_untrusted(url, "FFmpeg refuses it, or TLS failed")
        raise SourceError(f"{subject} cannot be read: {cause}.") from None
