"""Motion JPEG. Cameras get boundaries and part headers wrong, so pictures are found by their own markers."""

import re
import time
from collections.abc import Callable, Iterable, Iterator

from edgenode.errors import ImageError
from edgenode.images.decode import decode_frame
from edgenode.watch.sources.frames import FrameSampler, Pictures

JPEG_START = b"\xff\xd8\xff"
_START, _END = 0xD8, 0xD9
# Any marker but those that may stand within compressed data (ITU-T T.81, table B.1).
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")


def jpeg_pictures(chunks: Iterable[bytes], every_s: float, on_progress: Callable[[], None]) -> Pictures:
    """Decodes only the sampled ones. `on_progress` is called for each picture, unless pictures are damaged."""
    sampler, resume_s, failure, given = FrameSampler(every_s), 0.0, None, False
    for encoded in _split(chunks):
        now = time.monotonic()
        if now >= resume_s and sampler.is_due(now):
            try:
                picture = decode_frame(encoded)
            except ImageError as error:
                failure = error
                continue
            sampler.takes(now)
            # Skipping is far faster than decoding, so a pause as long as the decoding clears any backlog.
            resume_s, given = now + 2 * (time.monotonic() - now), True
            on_progress()
            yield picture
        on_progress()
    if not given:
        raise failure or ImageError("The image is damaged or cut short.")


def _split(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Segments are stepped over by their lengths, since one may hold a thumbnail with markers of its own."""
    buffer, position, inside = bytearray(), 0, False
    for chunk in chunks:
        buffer += chunk
        while True:
            if not inside:
                if (start := buffer.find(JPEG_START)) < 0:
                    del buffer[:-2]
                    break
                del buffer[:start]
                position, inside = 2, True
            if not (marker := _MARKER.search(buffer, position)):
                position = max(position, len(buffer) - 1)
                break
            start, end = marker.span()
            if buffer[start + 1] == _END:
                yield bytes(buffer[:end])
                del buffer[:end]
                inside = False
            elif buffer[start + 1] == _START:  # The picture before this one was cut short.
                del buffer[:start]
                inside = False
            elif len(buffer) < end + 2:
                position = start
                break
            else:
                position = end + int.from_bytes(buffer[end : end + 2], "big")
    if inside:  # Some cameras leave out the last marker.
        yield bytes(buffer)
