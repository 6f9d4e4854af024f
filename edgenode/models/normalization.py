"""How pixels are scaled for a network, with the known presets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edgenode.errors import UsageError


@dataclass(frozen=True)
class Normalization:
    """The mean and standard deviation that a network expects, of pixels scaled to 0..1, in RGB order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, mean: Sequence[float], std: Sequence[float]) -> Normalization:
        """One value stands for all three channels."""
        if len(mean) not in (1, 3) or len(std) not in (1, 3):
            raise UsageError("--mean and --std each take three numbers, such as 0.485,0.456,0.406, or one.")
        if not all(-1 <= value <= 1 for value in mean) or not all(0 < value <= 2 for value in std):
            raise UsageError(
                "--mean and --std are of pixels scaled to 0..1, and --std is above 0: "
                "divide values meant for 0..255 by 255."
            )
        red_green_blue = [tuple(map(float, values)) * (3 // len(values)) for values in (mean, std)]
        return cls(*red_green_blue)

    @property
    def is_uniform(self) -> bool:
        return all(math.isclose(min(values), max(values)) for values in (self.mean, self.std))


PRESETS = {
    "imagenet": Normalization.of((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": Normalization.of((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "inception": Normalization.of((0.5,), (0.5,)),
    "caffe": Normalization.of((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,)),
    "unit": Normalization.of((0,), (1,)),
    "raw": Normalization.of((0,), (1 / 255,)),
}


def parse_normalization(mean: str | None, std: str | None, preset: str | None) -> Normalization | None:
    """From the command line's flags. None if none of them is given."""
    if preset is not None:
        if mean is not None or std is not None:
            raise UsageError("Give either --preset, or --mean and --std, not both.")
        if preset not in PRESETS:
            raise UsageError(f"There is no preset {preset!r}: choose from {', '.join(PRESETS)}.")
        return PRESETS[preset]
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise UsageError("--mean and --std go together: give both.")
    try:
        numbers = [[float(value) for value in text.strip("[]() ").split(",")] for text in (mean, std)]
    except ValueError:
        raise UsageError("--mean and --std take numbers between commas, such as 0.485,0.456,0.406.") from None
    return Normalization.of(*numbers)
