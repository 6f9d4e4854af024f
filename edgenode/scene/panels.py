"""The picture in which a model sees a region beside how it looked before."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgenode.images.preprocess import Pixels, join_panels
from edgenode.scene.background import FrameComparison, Sample
from edgenode.scene.boxes import Box
from edgenode.scene.contrast import BLACK_LEVEL, Plane, median

# A panel shows this many times its region, and at least this share of the frame's longer side.
_CONTEXT, _SIDE_MIN_SHARE = 1.7, 1 / 12
# The second panel is this many samples old, and the third is the newest sample.
_EARLIER_STEPS = 3


def surroundings(box: Box, size: tuple[int, int]) -> Box:
    side = max(_CONTEXT * max(box.width, box.height), _SIDE_MIN_SHARE * max(size))
    return box.square(max(1, round(side)), size)


@dataclass(frozen=True, eq=False)
class Backdrop:
    """One window of the background, as it was at one frame."""

    window: Box
    pixels: Pixels
    # That frame's brightness, and when its background began.
    brightness: Plane
    since_s: float

    def fits(self, comparison: FrameComparison, side: int) -> bool:
        is_alike = self.brightness.shape == comparison.now.brightness.shape and len(self.pixels) == side
        return is_alike and self.since_s == comparison.since_s


class PanelMaker:
    """Cuts windows out of one comparison's samples, with their exposure matched to the new frame's."""

    def __init__(self, comparison: FrameComparison, side: int) -> None:
        self._comparison, self._side = comparison, side
        self._tone_curves: dict[int, Pixels] = {}

    def backdrop(self, window: Box, side: int | None = None) -> Backdrop:
        comparison = self._comparison
        parts = [self._cut(each, window, side or self._side) for each in comparison.older or [comparison.now]]
        return Backdrop(window, median(parts), comparison.now.brightness, comparison.since_s)

    def panels(self, backdrop: Backdrop) -> Pixels:
        """The background, three steps ago, one step ago and now, in reading order."""
        comparison = self._comparison
        past = comparison.older[-1:] + comparison.recent or [comparison.now]
        moments = (past[-_EARLIER_STEPS:][0], past[-1], comparison.now)
        parts = [self._cut(each, backdrop.window, self._side) for each in moments]
        return join_panels(np.stack([self._matched(backdrop.pixels, backdrop.brightness), *parts]))

    def _cut(self, sample: Sample, window: Box, side: int) -> Pixels:
        part = sample.picture.resize((side, side), Image.Resampling.BILINEAR, window, reducing_gap=2.0)
        return self._matched(np.asarray(part), sample.brightness)

    def _matched(self, pixels: Pixels, brightness: Plane) -> Pixels:
        now = self._comparison.now.brightness
        if brightness is now:
            return pixels
        if id(brightness) not in self._tone_curves:
            self._tone_curves[id(brightness)] = _tone_curve(brightness, now)
        return self._tone_curves[id(brightness)].take(pixels + _channel_offsets(len(pixels)))


@lru_cache(maxsize=4)
def _channel_offsets(side: int) -> NDArray[np.intp]:
    """Where each value's channel begins in a tone curve. Broadcasting over an axis of three is slow."""
    return np.tile(256 * np.arange(3), (side, side, 1))


def _tone_curve(then: Plane, now: Plane) -> Pixels:
    """For each channel and level of an earlier frame, the level that it would have at the present exposure."""
    before, after = (np.exp(each[:, ::4, ::4].reshape(3, -1)) - BLACK_LEVEL for each in (then, now))
    gains = np.median((after + 1) / (before + 1), axis=1)
    curve: Pixels = np.clip(gains[:, None] * np.arange(256) + 0.5, 0, 255).astype(np.uint8)
    return curve
