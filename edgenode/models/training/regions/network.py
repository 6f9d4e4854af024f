"""The network that judges a picture of four panels. It takes levels from 0 to 1, channels first."""

import torch
from torch import nn

from edgenode.models.training.architectures import small_resnet

_CHANGE_CHANNELS, _STILL_CHANNELS = 24, 8
# A difference of this much counts half, so that faint ones are seen and strong ones do not drown them.
_HALF_DIFFERENCE = 0.06
# How a place looks tells sky from ground, but given much weight it is learnt in place of the change.
_APPEARANCE_WEIGHT = 0.2
# Above it the background shows nothing of what was there, which the network has to know.
_BURNT_OUT_LEVEL = 0.96


def _panels(pictures: torch.Tensor, side: int) -> list[torch.Tensor]:
    return [pictures[:, :, top : top + side, left : left + side] for top in (0, side) for left in (0, side)]


def _centred(planes: torch.Tensor) -> torch.Tensor:
    return planes - planes.mean((2, 3), keepdim=True)


class ChangeNetwork(nn.Module):  # type: ignore[misc,unused-ignore]
    """Scores what has changed, from each panel's difference to the background."""

    def __init__(self, classes: int, side: int, width: float) -> None:
        super().__init__()
        self.side = side
        self.body = small_resnet(14, _CHANGE_CHANNELS * width, classes)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        background, earlier, previous, now = _panels(pictures, self.side)
        last_step = (now - previous).mean(1, keepdim=True)
        changes = _centred(
            torch.cat([earlier - background, previous - background, now - background, last_step], 1)
        )
        burnt_out = (background.mean(1, keepdim=True) - _BURNT_OUT_LEVEL).relu() / (1 - _BURNT_OUT_LEVEL)
        planes = [changes / (changes.abs() + _HALF_DIFFERENCE), _APPEARANCE_WEIGHT * _centred(now), burnt_out]
        scores: torch.Tensor = self.body(torch.cat(planes, 1))
        return scores


class StillNetwork(nn.Module):  # type: ignore[misc,unused-ignore]
    """Scores one picture by itself, for something large that is there from the first frame."""

    def __init__(self, classes: int, width: float) -> None:
        super().__init__()
        self.body = small_resnet(3, _STILL_CHANNELS * width, classes)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.body(2 * pictures - 1)
        return scores


class PanelNetwork(nn.Module):  # type: ignore[misc,unused-ignore]
    """What is served: the still network if the panels are all the same, and else the change network.

    Each has its classes' thresholds taken off its scores, so that a probability of a half is the threshold.
    """

    def __init__(self, change: ChangeNetwork, still: StillNetwork, thresholds: list[list[float]]) -> None:
        super().__init__()
        self.change, self.still = change, still
        self.change_thresholds, self.still_thresholds = torch.tensor(thresholds)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        background, _, _, now = _panels(pictures, self.change.side)
        has_changed = (255 * (now - background).abs().flatten(1).amax(1, keepdim=True)).clamp(0, 1)
        change, still = (
            self.change(pictures) - self.change_thresholds,
            self.still(now) - self.still_thresholds,
        )
        scores: torch.Tensor = has_changed * change + (1 - has_changed) * still
        return scores
