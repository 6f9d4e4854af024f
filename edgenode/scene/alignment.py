"""How far a camera has shaken, by phase correlation."""

import numpy as np
from PIL import Image

from edgenode.scene.contrast import Plane


def displacement(brightness: Plane, reference: Plane) -> tuple[float, float]:
    """How many cells across and down the first plane lies from the second."""
    height, width = reference.shape
    window = np.outer(np.hanning(height), np.hanning(width)).astype(np.float32)
    first, second = (np.fft.rfft2((plane - plane.mean()) * window) for plane in (brightness, reference))
    cross = first * second.conj()
    likeness = np.fft.irfft2(cross / (np.abs(cross) + 1e-6), (height, width)).astype(np.float32)
    row, column = divmod(int(likeness.argmax()), width)
    return _peak(likeness[row], column), _peak(likeness[:, column], row)


def _peak(line: Plane, place: int) -> float:
    """Between cells, from the share that the peak's neighbours have (Foroosh et al., 2002)."""
    before, top, after = (max(0.0, float(line[(place + step) % len(line)])) for step in (-1, 0, 1))
    whole = (place + len(line) // 2) % len(line) - len(line) // 2
    return whole + (after - before) / (top + max(before, after) + 1e-9)


def moved_back(picture: Image.Image, across: int, down: int) -> Image.Image:
    """The displacement undone. Where nothing is known, the picture stays as it is."""
    moved = picture.copy()
    moved.paste(picture, (-across, -down))
    return moved
