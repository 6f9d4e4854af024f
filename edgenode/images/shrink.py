"""Making an image small enough to travel, once, at its sender."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from edgenode.errors import ImageError
from edgenode.images.decode import as_seen, check_dimensions, decode, dimensions
from edgenode.images.preprocess import Pixels, ppm_header

# Anything up to this size is sent as it is: shrinking would save little, and lose detail.
TRAVEL_BYTES = 48_000
# The budget of TRAVEL_BYTES is for this short side, and grows with the area for larger models.
_BUDGET_SIDE = 256
_QUALITIES = (95, 92, 88, 82, 75, 60, 40, 20)


def travel_side(short_side: int) -> int:
    """Tiny models get a few times their size, which costs little and keeps JPEG's noise out of their input."""
    return max(short_side, min(4 * short_side, 224))


def as_rgb(pixels: Pixels) -> Pixels:
    """Grey, RGB or RGBA pixels as RGB."""
    if pixels.dtype != np.uint8:
        raise ImageError(f"An image array has the type uint8 (0 to 255), not {pixels.dtype}.")
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ImageError(f"An image array is height x width x 3 (RGB), RGBA or grey, not {pixels.shape}.")
    height, width = pixels.shape[:2]
    check_dimensions(width, height)
    if pixels.shape[2:] == (4,):
        return np.asarray(as_seen(Image.fromarray(pixels)))
    return pixels if pixels.shape[2:] == (3,) else pixels.reshape(height, width, 1).repeat(3, axis=2)


def as_ppm(pixels: Pixels) -> bytes:
    """In the format that costs nothing to write or read."""
    pixels = as_rgb(pixels)
    return ppm_header(pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def shrink(encoded: bytes, short_side: int) -> bytes:
    """`encoded` itself if it is light or has no detail to spare, else a JPEG that covers `short_side`."""
    if len(encoded) <= TRAVEL_BYTES:
        return encoded
    side = travel_side(short_side)
    if min(dimensions(encoded)) <= side:
        return encoded
    smaller = shrink_picture(decode(encoded, side), short_side)
    return min(encoded, smaller, key=len)


def shrink_readable(images: Sequence[bytes], short_side: int) -> list[bytes]:
    """An image that cannot be read stays as it is, for whoever decodes it to name the fault in its place."""
    shrunk = list(images)
    for place, image in enumerate(images):
        with contextlib.suppress(ImageError):
            shrunk[place] = shrink(image, short_side)
    return shrunk


def shrink_picture(picture: Image.Image, short_side: int) -> bytes:
    side = travel_side(short_side)
    shorter = min(picture.size)
    if shorter <= side:
        return as_ppm(np.asarray(picture))
    size = (picture.width * side // shorter, picture.height * side // shorter)
    smaller = picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)
    budget = TRAVEL_BYTES * max(1.0, side / _BUDGET_SIDE) ** 2
    for quality in _QUALITIES:
        file = io.BytesIO()
        try:
            smaller.save(file, "JPEG", quality=quality, subsampling=0, comment=b"")
        except (OSError, ValueError) as cause:
            raise ImageError(f"The image cannot be scaled down: {cause}.") from None
        if file.tell() <= budget:
            break
    return file.getvalue()
