"""What the tensors inside a network hold, channel by channel, on the calibration images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgenode.images.preprocess import Pixels
from edgenode.models.graphs import Array, Runner
from edgenode.models.quantization.network import Network


@dataclass(frozen=True)
class Activity:
    # Each of these is (images, channels).
    low: Array
    high: Array
    mean: Array
    # The values that one channel holds for one image.
    positions: int

    @property
    def channels(self) -> int:
        return int(self.mean.shape[1])

    def scaled(self, gains: Array) -> "Activity":
        return replace(self, low=self.low * gains, high=self.high * gains, mean=self.mean * gains)

    def shifted(self, offsets: Array) -> "Activity":
        return replace(self, low=self.low + offsets, high=self.high + offsets, mean=self.mean + offsets)


def observe(
    network: Network, tensors: Sequence[str], images: Pixels, on_progress: Callable[[int, int], None]
) -> dict[str, Activity]:
    """The activity of those of `tensors` that are float and have channels."""
    run = Runner(network.model, tensors)
    seen: dict[str, list[tuple[Array, Array, Array]]] = {}
    positions = {}
    for done, image in enumerate(images, 1):
        for name, value in zip(tensors, run(image[None]), strict=True):
            if isinstance(value, np.ndarray) and value.dtype == np.float32 and value.ndim > 1 and value.size:
                rows = value.swapaxes(0, 1).reshape(value.shape[1], -1)
                positions[name] = rows.shape[1]
                seen.setdefault(name, []).append((rows.min(axis=1), rows.max(axis=1), rows.mean(axis=1)))
        on_progress(done, len(images))
    activity = {}
    for name, by_image in seen.items():
        low, high, mean = map(np.stack, zip(*by_image, strict=True))
        activity[name] = Activity(low, high, mean, positions[name])
    return activity
