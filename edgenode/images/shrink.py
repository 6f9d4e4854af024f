"""Making an image small at its sender: `reduce` resizes it, `pack` compresses it, and `shrink` does both."""

import contextlib
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from edgenode.errors import ImageError
from edgenode.images.decode import decode, dimensions
from edgenode.images.preprocess import Geometry, as_ppm

# Anything up to this size is sent as it is: shrinking would save little, and lose detail.
UNSHRUNK_MAX_BYTES = 48_000
# The budget of UNSHRUNK_MAX_BYTES is for this short side, and grows with the area for larger models.
_BUDGET_SIDE = 256
_USUAL_SIDE = 224
# JPEG's quantizer steps for brightness and colour. Its usual tables drop what people miss and models do not.
_STEPS = ((1, 1), (2, 1), (3, 2), (4, 3), (6, 4), (9, 6), (14, 10), (24, 16), (48, 32), (120, 120))


@dataclass(frozen=True)
class InputSpec:
    """What a set of models uses of a photo, and so how far its sender may shrink it."""

    short_side: int
    # Set if they all fit it to their input alike, so that the sender can do that, and send nothing else.
    geometry: Geometry | None = None

    @classmethod
    def of(cls, geometries: Iterable[Geometry]) -> "InputSpec":
        return cls.common([cls(geometry.short_side, geometry) for geometry in geometries])

    @classmethod
    def common(cls, specs: Sequence["InputSpec"]) -> "InputSpec":
        """What serves all of them."""
        return specs[0] if len(set(specs)) == 1 else cls(max(each.short_side for each in specs))

    @classmethod
    def read(cls, sent: Any) -> "InputSpec":
        """From the message of the same name."""
        return cls(sent.short_side, Geometry.read(sent.geometry) if sent.geometry.width else None)

    def for_a_vote(self) -> "InputSpec":
        """The whole frame at no less than the usual size, so that a lying origin cannot have it shrunk to a blur."""
        return InputSpec(max(self.short_side, _USUAL_SIDE))

    @property
    def side(self) -> int:
        """Where tiny models differ, a few times their size keeps the second resizing out of their answers."""
        if self.geometry:
            return self.short_side
        return max(self.short_side, min(4 * self.short_side, _USUAL_SIDE))


def reduce(photo: bytes | Image.Image, spec: InputSpec) -> Image.Image | None:
    """As much of a file or an RGB picture as the models use. None if it is small already."""
    side = spec.side
    if isinstance(photo, bytes):
        if len(photo) <= UNSHRUNK_MAX_BYTES or min(dimensions(photo)) <= side:
            return None
        photo = decode(photo, side)
    if (shorter := min(photo.size)) <= side:
        return None
    if spec.geometry:
        return spec.geometry.cover(photo)
    size = (photo.width * side // shorter, photo.height * side // shorter)
    return photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)


def pack(reduced: Image.Image) -> bytes:
    """The pixels themselves if they fit the budget, else the finest JPEG that does."""
    if 3 * reduced.width * reduced.height < _budget(reduced) - 32:
        return as_ppm(np.asarray(reduced))
    return finest_jpeg(reduced)


def _budget(reduced: Image.Image) -> float:
    return UNSHRUNK_MAX_BYTES * max(1.0, min(reduced.size) / _BUDGET_SIDE) ** 2


def finest_jpeg(reduced: Image.Image) -> bytes:
    budget = _budget(reduced)
    for steps in _STEPS:
        packed = _jpeg(reduced, steps, optimize=False)
        # Optimizing saves up to a fifth. It takes longer, and Pillow's buffer for it is too small for a dense file.
        if budget < len(packed) <= 1.25 * budget:
            packed = _jpeg(reduced, steps, optimize=True)
        if len(packed) <= budget:
            break
    return packed


def _jpeg(picture: Image.Image, steps: tuple[int, int], optimize: bool) -> bytes:
    file, tables = io.BytesIO(), [[step] * 64 for step in steps]
    try:
        picture.save(file, "JPEG", qtables=tables, subsampling=0, optimize=optimize, comment=b"")
    except (OSError, ValueError) as cause:
        raise ImageError(f"The image cannot be scaled down: {cause}.") from None
    return file.getvalue()


def unchanged(photo: bytes | Image.Image) -> bytes:
    return photo if isinstance(photo, bytes) else as_ppm(np.asarray(photo))


def shrink(photo: bytes | Image.Image, spec: InputSpec) -> bytes:
    reduced = reduce(photo, spec)
    if reduced is None:
        return unchanged(photo)
    return min(photo, pack(reduced), key=len) if isinstance(photo, bytes) else pack(reduced)


def each_readable(change: Callable[[bytes], bytes], images: Sequence[bytes]) -> list[bytes]:
    """An image that cannot be read stays as it is, for whoever decodes it to name the fault in its place."""
    changed = list(images)
    for place, image in enumerate(images):
        with contextlib.suppress(ImageError):
            changed[place] = change(image)
    return changed


def pack_reduced(reduced: bytes) -> bytes:
    return pack(decode(reduced)) if is_unpacked(reduced) else reduced


def is_unpacked(reduced: bytes) -> bool:
    return len(reduced) > UNSHRUNK_MAX_BYTES and reduced.startswith(b"P6")
