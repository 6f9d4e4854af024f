"""How often a place that consensus has overruled may be put to the vote again."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgenode import limits

_THUMBNAIL_SIZE = (8, 8)
# In grey levels, in any cell of the thumbnail.
_OTHER_LOOK_MIN = 12


class VoteBudget:
    """A few votes at once, and then one when the place looks different, ever more seldom, or after a long wait.

    So a look-alike that stays as it is costs a bounded number, and a real event at its place is still voted on.
    """

    def __init__(self) -> None:
        self.votes = 0
        self._hits_since, self._voted_s = 0, 0.0
        self._thumbnail: NDArray[np.int16] = np.zeros(1, np.int16)

    def spend(self, picture: Image.Image, time_s: float) -> bool:
        """Whether this hit may be voted on. If so, it counts as a vote."""
        thumbnail = np.asarray(picture.resize(_THUMBNAIL_SIZE, Image.Resampling.BOX), np.int16)
        self._hits_since += 1
        extra = self.votes - limits.FREE_VOTES
        looks_different = np.abs(thumbnail - self._thumbnail).max() >= _OTHER_LOOK_MIN
        is_due = time_s - self._voted_s >= (limits.REVOTE_CHANGED_S if looks_different else limits.REVOTE_S)
        if extra >= 0 and not is_due and not (looks_different and self._hits_since >= 2**extra):
            return False
        self.votes, self._hits_since, self._voted_s, self._thumbnail = self.votes + 1, 0, time_s, thumbnail
        return True
