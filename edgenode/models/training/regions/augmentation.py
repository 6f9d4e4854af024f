"""Making many events of a few: each thing's change is bent, dimmed, and pasted on other cameras' backgrounds."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from edgenode.images.dataset import Indices
from edgenode.images.preprocess import split_panels
from edgenode.models.training.regions.examples import CLEAR, Example, ExampleSet

# The shares of the things and of the harmless changes that are pasted, so that pasting itself tells nothing.
_PASTED_THINGS, _PASTED_CLEAR = 0.4, 0.1
# Of the pasted: those on a quiet place and not on another change, and those that turn from light to dark.
_ON_QUIET, _INVERTED = 0.8, 0.25
_PLACES_TRIED = 10
_GREY_SHARE = 0.2
# Of all examples: those that get a drifting patch of glare or shade, and those in which the camera shakes.
_GLARE_SHARE, _SHAKE_SHARE = 0.25, 0.1
# In grey levels, and in panel sides.
_GLARE_MAX, _SHAKE_MAX = 40, 0.015
# How many steps old each panel is. The background's age varies.
_AGES, _BACKGROUND_AGES = (0, 3, 1, 0), (3, 16)
# Of the clear examples. Where a sky is burnt out, a passing cloud shows as a lone blot, much like a plume.
_OVEREXPOSED_SHARE = 0.05
# In logarithms.
_EXPOSURE_MAX, _TINT_MAX = 0.3, 0.06


class PanelAugmentation:
    """Gives a batch of changes, each altered at random. It pastes only on the examples in `clear`."""

    def __init__(self, changes: ExampleSet, clear: Indices, flip: bool) -> None:
        self._changes, self._clear, self._flip = changes, clear, flip
        quiet = clear[[changes.examples[index].is_quiet for index in clear]]
        self._quiet = quiet if len(quiet) else clear

    def __call__(self, batch: Indices, random: np.random.Generator) -> torch.Tensor:
        examples, panels = [self._changes.examples[index] for index in batch], self._panels(batch)
        is_thing = np.array([each.label != CLEAR for each in examples])
        is_pasted = random.random(len(batch)) < np.where(is_thing, _PASTED_THINGS, _PASTED_CLEAR)
        altered = np.flatnonzero(is_thing | is_pasted).tolist()
        inside = _soft_boxes(
            np.array([examples[index].outline for index in altered]).reshape(-1, 4), panels.shape[-1]
        )
        change = (panels[altered] - panels[altered, :1]) * inside[:, None, None]
        panels[altered] -= change * _uniform(random, -0.5, 0.6, len(altered)).clamp(min=0)
        if pasted := np.flatnonzero(is_pasted).tolist():
            change = change[np.flatnonzero(is_pasted[altered]).tolist()]
            panels[pasted] = self._pasted(change, [examples[at] for at in pasted], random)
        if chosen := np.flatnonzero(random.random(len(batch)) < _GLARE_SHARE).tolist():
            panels[chosen] += _glare(len(chosen), panels.shape[-1], random)
        if chosen := np.flatnonzero(random.random(len(batch)) < _SHAKE_SHARE).tolist():
            apart = panels[chosen].flatten(0, 1)[:, None]
            panels[chosen] = warped(apart, random, False, (1, 1), 0, 2 * _SHAKE_MAX).view(
                -1, *panels.shape[1:]
            )
        panels = recoloured(warped(panels, random, self._flip), random)
        if chosen := np.flatnonzero(~is_thing & (random.random(len(batch)) < _OVEREXPOSED_SHARE)).tolist():
            panels[chosen] = _overexposed(panels[chosen], random)
        return _joined(panels)

    def _pasted(
        self, change: torch.Tensor, examples: list[Example], random: np.random.Generator
    ) -> torch.Tensor:
        count, is_thing = len(change), np.array([each.label != CLEAR for each in examples])
        inverted = np.flatnonzero(is_thing & (random.random(count) < _INVERTED)).tolist()
        change[inverted] -= 2 * change[inverted].mean(2, keepdim=True)
        places = [self._place_for(each, random) for each in examples]
        # Mostly smaller, as a thing is when it is first seen.
        change = warped(change, random, self._flip, zoom=(1 / 1.8, 1.25), shear=0.5, padding="zeros")
        return self._panels(np.array(places)) + change * _uniform(random, 0.4, 1.3, count)

    def _place_for(self, example: Example, random: np.random.Generator) -> int:
        """At about the height at which it was seen, so that what stands on the ground is not put in the sky."""
        tried = random.choice(self._quiet if random.random() < _ON_QUIET else self._clear, _PLACES_TRIED)
        return int(min(tried, key=lambda index: abs(self._changes.examples[index].height - example.height)))

    def _panels(self, indices: Indices) -> torch.Tensor:
        """Examples, panels, channels, rows and columns."""
        panels = split_panels(np.stack([self._changes.pictures[index] for index in indices]))
        return torch.from_numpy(np.ascontiguousarray(panels.transpose(0, 1, 4, 2, 3))).float()


class StillAugmentation:
    """Gives a batch of still pictures, each altered at random."""

    def __init__(self, stills: ExampleSet, flip: bool) -> None:
        self._stills, self._flip = stills, flip

    def __call__(self, batch: Indices, random: np.random.Generator) -> torch.Tensor:
        pictures = torch.from_numpy(np.stack([self._stills.pictures[index] for index in batch]))
        panels = pictures.permute(0, 3, 1, 2)[:, None].float()
        return recoloured(warped(panels, random, self._flip), random)[:, 0].permute(0, 2, 3, 1)


def warped(
    panels: torch.Tensor,
    random: np.random.Generator,
    flip: bool,
    zoom: tuple[float, float] = (0.8, 1.3),
    shear: float = 0.25,
    shift: float = 0.18,
    padding: str = "reflection",
) -> torch.Tensor:
    """Zoomed, sheared and moved, alike in all the panels of an example."""
    count = len(panels)
    scales = np.exp(
        random.uniform(-1, 1, (count, 2)) * shear / 2
        - random.uniform(math.log(zoom[0]), math.log(zoom[1]), (count, 1))
    )
    matrices = np.zeros((count, 2, 3), np.float32)
    matrices[:, 0, 0], matrices[:, 1, 1] = (
        scales[:, 0] * random.choice([-1 if flip else 1, 1], count),
        scales[:, 1],
    )
    matrices[:, 0, 1] = random.uniform(-shear, shear, count) * scales[:, 0]
    matrices[:, :, 2] = random.uniform(-shift, shift, (count, 2))
    planes = panels.flatten(1, 2)
    grid = nn.functional.affine_grid(torch.from_numpy(matrices), list(planes.shape), align_corners=False)
    return nn.functional.grid_sample(planes, grid, padding_mode=padding, align_corners=False).view(
        panels.shape
    )


def recoloured(panels: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """With another exposure and tint, or as a night mode's grey."""
    count = len(panels)
    tints = np.eye(3) * np.exp(random.uniform(-_TINT_MAX, _TINT_MAX, (count, 1, 3)))
    mixes = np.where(random.random((count, 1, 1)) < _GREY_SHARE, 1 / 3, tints)
    mixes *= np.exp(random.uniform(-_EXPOSURE_MAX, _EXPOSURE_MAX, (count, 1, 1)))
    return (torch.from_numpy(mixes).float()[:, None] @ panels.flatten(3)).view(panels.shape).clamp_(0, 255)


def _glare(count: int, side: int, random: np.random.Generator) -> torch.Tensor:
    """A tinted oval in each panel, which moves at a steady pace, as lens flare and shadows do."""
    ages = np.tile(np.array(_AGES, float), (count, 1))
    ages[:, 0] = random.uniform(*_BACKGROUND_AGES, count)
    radii = random.uniform(0.08, 0.4, (count, 1, 2))
    middles = random.uniform(0.25, 0.75, (count, 1, 2)) - ages[..., None] * radii * random.normal(
        0, 0.08, (count, 1, 2)
    )
    offsets = ((np.arange(side) + 0.5) / side - middles[..., None]) / radii[..., None]
    distances = np.hypot(offsets[:, :, 0, :, None], offsets[:, :, 1, None, :])
    ovals = np.clip(0.5 + (1 - distances) * random.uniform(0.7, 4, (count, 1, 1, 1)), 0, 1)
    colours = _GLARE_MAX * random.uniform(-0.5, 1, (count, 1)) * random.uniform(0.4, 1, (count, 3))
    return torch.from_numpy(ovals[:, :, None] * colours[:, None, :, None, None]).float()


def _overexposed(panels: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Each change on a white background, through which only its strongest part shows."""
    change = nn.functional.avg_pool2d((panels - panels[:, :1]).mean(2), 5, 1, 2)[:, :, None].abs()
    change /= change.amax((1, 3, 4), keepdim=True) + 1e-6
    shown = (change - _uniform(random, 0, 0.4, len(panels))).clamp(min=0)
    return (255 - shown * _uniform(random, 20, 100, len(panels))).expand_as(panels)


def _soft_boxes(outlines: NDArray[np.float64], side: int) -> torch.Tensor:
    """For each outline, 1 inside it, fading out just beyond it and towards the panel's edge."""
    places = (np.arange(side) + 0.5) / side
    depths = np.minimum(places - outlines[:, :2, None], outlines[:, 2:, None] - places)
    lines = np.clip(10 * depths + 1, 0, 1) * np.clip(8 * np.minimum(places, 1 - places), 0, 1)
    return torch.from_numpy(lines[:, 1, :, None] * lines[:, 0, None, :]).float()


def _uniform(random: np.random.Generator, least: float, most: float, count: int) -> torch.Tensor:
    return torch.from_numpy(random.uniform(least, most, (count, 1, 1, 1, 1))).float()


def _joined(panels: torch.Tensor) -> torch.Tensor:
    """As pictures with their channels last, which lie in memory with their channels first."""
    count, _, channels, side, _ = panels.shape
    rows = panels.view(count, 2, 2, channels, side, side).permute(0, 3, 1, 4, 2, 5)
    return rows.reshape(count, channels, 2 * side, 2 * side).permute(0, 2, 3, 1)
