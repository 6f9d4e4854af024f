"""The whole frame or its tiles, so that all of it reaches every model, even one that crops."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from edgenode import limits
from edgenode.errors import ImageError
from edgenode.images.preprocess import Geometry
from edgenode.scene.boxes import Box

# A frame's squares are all held at once, so large ones are reduced, though not so far that a model could tell.
_KEPT_SIDE_MIN = 896


def tiles(frame: Image.Image, geometries: Sequence[Geometry], rows: int = 1) -> list[tuple[Image.Image, Box]]:
    """The frame itself if no model crops, or else squares whose kept middles cover it.

    Each comes with the part of the frame that the models see in it.
    With several `rows`, smaller squares are added, for every kind of model.
    """
    cropping, (across, down) = any(each.resize == "crop" for each in geometries), kept_shares(geometries)
    grids = [_grid(frame.size, across, down, count) for count in sorted({1, rows}) if cropping or count > 1]
    if sum(len(boxes) for _, boxes in grids) > limits.TILES_MAX:
        raise ImageError(
            f"A frame of {frame.width}x{frame.height} takes over {limits.TILES_MAX} tiles: use a less narrow one."
        )
    found = [] if cropping else [(frame, Box(0, 0, *frame.size))]
    for side, boxes in grids:
        found += [(square_around(frame, box, side, geometries), box) for box in boxes]
    return found


def kept_shares(geometries: Sequence[Geometry]) -> tuple[float, float]:
    """The share of a square's width and of its height that every model keeps."""
    cropping = [each for each in geometries if each.resize == "crop"]
    across = min((each.crop_fraction * min(1, each.width / each.height) for each in cropping), default=1.0)
    down = min((each.crop_fraction * min(1, each.height / each.width) for each in cropping), default=1.0)
    return across, down


def _grid(size: tuple[int, int], across: float, down: float, rows: int) -> tuple[int, list[Box]]:
    side = math.ceil(min(size[0] / across, size[1] / down) / rows)
    width, height = (
        max(1, min(whole, int(side * share))) for whole, share in zip(size, (across, down), strict=True)
    )
    return side, [
        Box(left, top, left + width, top + height)
        for top in _starts(size[1], height)
        for left in _starts(size[0], width)
    ]


def _starts(whole: int, part: int) -> list[int]:
    """Evenly spread, from one edge to the other."""
    count = math.ceil(whole / part)
    return [(whole - part) * index // max(1, count - 1) for index in range(count)]


def square_around(frame: Image.Image, box: Box, side: int, geometries: Sequence[Geometry]) -> Image.Image:
    """Where the margin that a model discards lies outside the frame, the frame's edge is drawn out."""
    left, top = (box[0] + box[2] - side) // 2, (box[1] + box[3] - side) // 2
    inside = (max(0, left), max(0, top), min(frame.width, left + side), min(frame.height, top + side))
    margins = np.array(
        [[inside[1] - top, top + side - inside[3]], [inside[0] - left, left + side - inside[2]], [0, 0]]
    )
    factor = max(1, side // max(_KEPT_SIDE_MIN, *(4 * each.short_side for each in geometries)))
    return Image.fromarray(np.pad(np.asarray(frame.reduce(factor, inside)), margins // factor, "edge"))
