"""The pictures of a start alert."""

import base64
import io
from collections.abc import Sequence

from PIL import Image, ImageDraw

from edgenode import limits
from edgenode.alerts import Alert
from edgenode.scene.boxes import Box

ALERT_COLOUR = "#ff2020"
_JPEG_QUALITY = 88
_EARLIER_SIDE_PIXELS = 640


def alert_pictures(voted: bytes, frame: Image.Image, region: Box, earlier: Sequence[Image.Image]) -> Alert:
    whole = marked(frame, [(region, ALERT_COLOUR)], limits.PICTURE_MAX_SIDE_PIXELS)
    before = [marked(each, [], _EARLIER_SIDE_PIXELS) for each in earlier]
    return {
        "frame": as_text(voted),
        "whole_frame": as_text(as_jpeg(whole)),
        "earlier_frames": [as_text(as_jpeg(each)) for each in before],
    }


def marked(frame: Image.Image, regions: Sequence[tuple[Box, str]], side: int) -> Image.Image:
    """A copy of at most this side, with an outline of each colour just outside its region, so as to hide nothing."""
    # A copy that is a fraction of a large frame's size.
    picture = frame.reduce(max(1, max(frame.size) // (2 * side)))
    picture.thumbnail((side, side))
    scale, width = picture.width / frame.width, max(2, max(picture.size) // 320)
    for region, colour in regions:
        box = Box(*(round(edge * scale) for edge in region)).grown(3 * width).within(picture.size)
        ImageDraw.Draw(picture).rectangle((*box[:2], box.right - 1, box.bottom - 1), None, colour, width)
    return picture


def as_jpeg(picture: Image.Image) -> bytes:
    while True:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=_JPEG_QUALITY, comment=b"")
        if file.tell() <= limits.PICTURE_MAX_BYTES:
            return file.getvalue()
        picture = marked(picture, [], max(picture.size) * 3 // 4)


def as_text(jpeg: bytes) -> str:
    return base64.b64encode(jpeg).decode()
