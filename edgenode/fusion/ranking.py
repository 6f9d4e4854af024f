"""The likeliest classes of each image."""

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion.combine import Probabilities

# Up to this many, repeated argmax beats a sort.
_FEW = 8


def top_classes(probabilities: Probabilities, count: int) -> tuple[NDArray[np.intp], Probabilities]:
    """Indices and probabilities, each (images, count), likeliest first. A tie goes to the earlier class."""
    rows = np.arange(len(probabilities))
    if count > _FEW or probabilities.size < 256:
        indices = (-probabilities).argsort(axis=1, kind="stable")[:, :count]
    else:
        rest, indices = probabilities.copy(), np.empty((len(rows), count), np.intp)
        for rank in range(count):
            indices[:, rank] = best = rest.argmax(axis=1)
            rest[rows, best] = -1
    return indices, probabilities[rows[:, None], indices]
