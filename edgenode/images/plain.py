"""Plain images: the two forms in which pixels travel, neither of which has a place for metadata.

One is a binary PPM. The other is a JPEG of nothing but tables and scans. A node sends its peers nothing else, and
decodes nothing else for them.
"""

import re

from edgenode import limits
from edgenode.errors import ImageError
from edgenode.images import jpeg
from edgenode.images.decode import is_upright

_PPM_HEADER = re.compile(rb"P6\n([1-9]\d{0,4}) ([1-9]\d{0,4})\n255\n")
# With no thumbnail and no density. It stays because it says that the channels are YCbCr.
_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_APP0, _EXIF_OR_XMP, _ADOBE, _COMMENT = 0xE0, 0xE1, 0xEE, 0xFE
# Huffman tables, quantizer steps and the restart interval are needed to decode.
_KEPT = frozenset({jpeg.BASELINE, jpeg.EXTENDED, jpeg.PROGRESSIVE, 0xC4, 0xDB, 0xDD, jpeg.SCAN, jpeg.END})
# A progressive file has about 25. Each scan is a pass over the whole picture.
_SEGMENTS_MAX = 64


def plain_size(image: bytes) -> tuple[int, int] | None:
    """Width and height, or None if the image is not plain."""
    if header := _PPM_HEADER.match(image):
        size = int(header[1]), int(header[2])
        if len(image) != header.end() + 3 * size[0] * size[1]:
            return None
    elif _picture_segments(image)[0] == image and (layout := jpeg.layout(image)):
        size = layout.width, layout.height
    else:
        return None
    return size if 0 < size[0] * size[1] <= limits.PLAIN_MAX_PIXELS else None


def check_plain(image: bytes) -> tuple[int, int]:
    if size := plain_size(image):
        return size
    raise ImageError(
        "Between nodes an image is a PPM or a JPEG without metadata: upgrade edgenode on its sender, "
        "or send it through the SDK or a standard client."
    )


def without_metadata(file: bytes) -> bytes:
    """A JPEG's very pixels and nothing else, if that can be had without decoding. Any other file stays as it is."""
    bare, dropped = _picture_segments(file)
    # Adobe's segment says what the channels mean, and EXIF or XMP which way is up.
    if not bare or _ADOBE in dropped or (_EXIF_OR_XMP in dropped and not is_upright(file)):
        return file
    return file if bare == file else bare


def _picture_segments(file: bytes) -> tuple[bytes | None, set[int]]:
    """The file without the segments that a decoder passes over, and their markers."""
    head, kept, dropped = jpeg.START, [], set()
    for count, (marker, start, end) in enumerate(jpeg.segments(file)):
        if count == _SEGMENTS_MAX or not (marker in _KEPT or _APP0 <= marker <= _COMMENT):
            break
        if marker in _KEPT:
            kept.append(file[start:end])
        elif marker == _APP0 and file.startswith(b"JFIF\0", start + 4):
            head = jpeg.START + _JFIF
        else:
            dropped.add(marker)
        if marker == jpeg.END:
            return b"".join([head, *kept]), dropped
    return None, dropped
