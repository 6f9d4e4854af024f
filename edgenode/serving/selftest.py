"""A check that a model computes here what it computed where it was made.

int8 kernels differ between processors and providers, and a wrong one fails silently.
The probes are synthetic, so that a model file holds nothing of its owner's photos.
"""

import numpy as np
from numpy.typing import NDArray

from edgenode.images.preprocess import Geometry, Pixels
from edgenode.serving.card import Fingerprint

PROBES = 4
_CLASSES_KEPT = 5
# Rounding moves a sound int8 model by a few points; a broken kernel moves it by most of the range.
DRIFT_MAX = 0.2


def probe_images(geometry: Geometry) -> Pixels:
    """Waves of colour from integer arithmetic, the same on every machine."""
    probe, row, column, channel = np.ogrid[:PROBES, : geometry.height, : geometry.width, :3]
    down, across = row * 256 // geometry.height, column * 256 // geometry.width
    phase = (
        down * (probe + channel + 1)
        + across * (2 * PROBES - 2 * probe - channel)
        + down * across * probe // 64
    )
    return np.asarray(np.abs(phase % 510 - 255), np.uint8)


def fingerprint(probabilities: NDArray[np.float32]) -> Fingerprint:
    """What to store in the card, given the model's output for `probe_images`."""
    return tuple(
        tuple((int(index), round(float(row[index]), 4)) for index in np.argsort(-row)[:_CLASSES_KEPT])
        for row in probabilities
    )


def drift(expected: Fingerprint, probabilities: NDArray[np.float32]) -> float:
    """The mean over the probes of the largest change in a stored probability."""
    changes = [
        max((abs(float(row[index]) - value) for index, value in probe), default=0.0)
        for probe, row in zip(expected, probabilities, strict=False)
    ]
    return sum(changes) / max(len(changes), 1)
