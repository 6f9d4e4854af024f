"""Views of an image for test-time augmentation.

The transforms are RandAugment's 23 at magnitude 9 of 30, and a flip. A policy is two of them in turn
(Kumazawa et al. 2024, section IV-A).
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from edgenode.images.preprocess import Pixels

Augmentation = tuple[str, str]
_Transform = Callable[[Image.Image], Image.Image]

_MAGNITUDE = 9 / 30


def _affine(
    matrix: tuple[float, float, float, float] = (1, 0, 0, 1), shift: tuple[float, float] = (0, 0)
) -> _Transform:
    """About the centre, with `shift` as a share of each side."""

    def transform(picture: Image.Image) -> Image.Image:
        a, b, c, d = matrix
        width, height = picture.size
        # A mirrored border looks like more of the scene; a flat fill is an edge that no model has seen.
        border = max(width, height) // 6 + 1
        padded = np.pad(np.asarray(picture), ((border, border), (border, border), (0, 0)), "symmetric")
        x = border + round(shift[0] * width) + (width - a * width - b * height) / 2
        y = border + round(shift[1] * height) + (height - c * width - d * height) / 2
        return Image.fromarray(padded).transform(
            picture.size, Image.Transform.AFFINE, (a, b, x, c, d, y), Image.Resampling.BILINEAR
        )

    return transform


def _signed(sign: int) -> dict[str, _Transform]:
    level = sign * _MAGNITUDE
    angle, factor = math.radians(30 * level), 1 + 0.9 * level
    transforms: dict[str, _Transform] = {
        "shear-x": _affine((1, 0.3 * level, 0, 1)),
        "shear-y": _affine((1, 0, 0.3 * level, 1)),
        "translate-x": _affine(shift=(0.45 * level, 0)),
        "translate-y": _affine(shift=(0, 0.45 * level)),
        "rotate": _affine((math.cos(angle), -math.sin(angle), math.sin(angle), math.cos(angle))),
        "brightness": lambda picture: ImageEnhance.Brightness(picture).enhance(factor),
        "color": lambda picture: ImageEnhance.Color(picture).enhance(factor),
        "contrast": lambda picture: ImageEnhance.Contrast(picture).enhance(factor),
        "sharpness": lambda picture: ImageEnhance.Sharpness(picture).enhance(factor),
    }
    return {name + ("+" if sign > 0 else "-"): transform for name, transform in transforms.items()}


TRANSFORMS: dict[str, _Transform] = {
    "identity": lambda picture: picture,
    "flip": ImageOps.mirror,
    **_signed(1),
    **_signed(-1),
    "autocontrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
    "posterize": lambda picture: ImageOps.posterize(picture, 8 - round(4 * _MAGNITUDE)),
    "solarize": lambda picture: ImageOps.solarize(picture, round(255 * (1 - _MAGNITUDE))),
}

CANDIDATE_POLICIES: tuple[Augmentation, ...] = tuple(combinations(TRANSFORMS, 2))

# Mild views only: with no data to check against, a strong one is as likely to hurt as to help.
DEFAULT_POLICIES: tuple[Augmentation, ...] = (("identity", "identity"), ("identity", "flip"))


def augment(pixels: Pixels, policies: Sequence[Augmentation]) -> Pixels:
    """(height, width, 3) pixels to one view for each policy, shaped (policies, height, width, 3)."""
    picture = Image.fromarray(pixels)
    halfway = {first: TRANSFORMS[first](picture) for first in {first for first, _ in policies}}
    return np.stack([np.asarray(TRANSFORMS[second](halfway[first])) for first, second in policies])
