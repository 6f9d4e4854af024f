"""From an image file's bytes to the RGB picture that a person sees in it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from edgenode import limits
from edgenode.errors import ImageError

pillow_heif.register_heif_opener()

# Pillow reads more, but some of its other readers start programs (EPS runs Ghostscript).
_FORMATS = ("JPEG", "PNG", "PPM", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".ppm", ".pgm", ".pnm", ".gif", ".bmp", ".webp"}
    | {".tif", ".tiff", ".avif", ".heic", ".heif"}
)
# JPEG's own scaling is coarse, so it stops this far above the size needed and leaves the rest to a filter.
# A scale that does not divide both sides also shifts the picture, by up to a pixel.
_DRAFT_MARGIN, _SHIFTED_DRAFT_MARGIN = 2.5, 10
_TOO_MANY_PIXELS = f"The image is past the limit of {limits.IMAGE_MAX_PIXELS:,} pixels: scale it down."


def check_size(byte_count: int) -> None:
    limits.check_bytes(byte_count, limits.IMAGE_MAX_BYTES, "The image", ImageError, "scale it down")


def check_dimensions(width: int, height: int) -> None:
    if width * height > limits.IMAGE_MAX_PIXELS:
        raise ImageError(_TOO_MANY_PIXELS)
    if not width or not height:
        raise ImageError("The image has no pixels.")


def file_size(path: Path) -> int:
    with _reading():
        return path.stat().st_size


def read_file(path: Path) -> bytes:
    size = file_size(path)
    check_size(size)
    with _reading(), path.open("rb") as file:
        # A pipe or a device has no size, and may have no end.
        return file.read(size or limits.IMAGE_MAX_BYTES + 1)


def dimensions(encoded: bytes) -> tuple[int, int]:
    """Width and height as stored, from the header alone."""
    with _opened(encoded) as image:
        return image.size


def decode(encoded: bytes, short_side: int | None = None) -> Image.Image:
    """The first frame. Given `short_side`, a large JPEG is decoded at a reduced size that still covers it."""
    with _opened(encoded) as image:
        if short_side:
            scale = _draft_scale(*image.size, short_side)
            image.draft(None, (image.width // scale, image.height // scale))
        ImageOps.exif_transpose(image, in_place=True)
        return _as_rgb(image)


def as_seen(image: Image.Image) -> Image.Image:
    """The same for an image that the caller opened, which is left as it is."""
    with _translating_errors():
        check_dimensions(*image.size)
        return _as_rgb(ImageOps.exif_transpose(image))


def _draft_scale(width: int, height: int, short_side: int) -> int:
    for scale in (8, 4, 2):
        margin = _SHIFTED_DRAFT_MARGIN if width % scale or height % scale else _DRAFT_MARGIN
        if min(width, height) >= scale * margin * short_side:
            return scale
    return 1


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as cause:
        raise ImageError(f"The file cannot be read: {getattr(cause, 'strerror', cause)}.") from None


@contextmanager
def _opened(encoded: bytes) -> Iterator[Image.Image]:
    check_size(len(encoded))
    with _translating_errors():
        image = Image.open(io.BytesIO(encoded), formats=_FORMATS)
        check_dimensions(*image.size)
        yield image


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except UnidentifiedImageError:
        raise ImageError("This is not a JPEG, PNG, WebP, HEIC, AVIF, TIFF, GIF, BMP or PPM image.") from None
    except Image.DecompressionBombError:
        raise ImageError(_TOO_MANY_PIXELS) from None
    except Exception as cause:  # Pillow's decoders raise a dozen types on damaged files.
        raise ImageError(f"The image is damaged or cut short: {str(cause).strip()}.") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255, which turns a photo white.
        levels = np.asarray(image)
        transparent = levels == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(transparent, 255, levels.clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "CMYK" and "icc_profile" in image.info:
        profile = io.BytesIO(image.info["icc_profile"])
        image = (
            ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
            or image
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
