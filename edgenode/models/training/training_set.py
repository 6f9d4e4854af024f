"""Loading a data set into memory for training, and splitting it."""

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgenode import limits
from edgenode.errors import DataError
from edgenode.images.dataset import Dataset, Indices
from edgenode.images.preprocess import Geometry, Pixels
from edgenode.models.normalization import Normalization
from edgenode.progress import Progress

_HELD_OUT_SHARE = 0.1
_HELD_OUT_MAX_IMAGES = 2000
_STATISTICS_MAX_IMAGES = 512
_STD_MIN = 0.05


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Every readable image at the models' size, split into a part to learn from and a part to score on."""

    classes: tuple[str, ...]
    geometry: Geometry
    pixels: Pixels
    labels: Indices
    # Indices into `pixels`, each in a random order.
    training: Indices
    held_out: Indices

    def digest(self) -> str:
        digest = hashlib.sha256(self.pixels.data)
        digest.update(repr((self.classes, self.labels.tolist())).encode())
        return digest.hexdigest()

    def normalization(self) -> Normalization:
        # One image at a time: numpy would take eight bytes for every value of them all.
        sample = (self.pixels[index].reshape(-1, 3) / 255 for index in self.training[:_STATISTICS_MAX_IMAGES])
        mean, square = np.mean([(each.mean(axis=0), np.square(each).mean(axis=0)) for each in sample], axis=0)
        std = np.sqrt(np.maximum(square - mean**2, _STD_MIN**2))
        return Normalization.of(mean.round(3).tolist(), std.round(3).tolist())


def load_training_set(dataset: Dataset, side: int, seed: int, progress: Progress) -> TrainingSet:
    """Every image is stretched to a square, so that the models see the whole frame."""
    if len(dataset) * side * side * 3 > limits.TRAINING_MAX_PIXEL_BYTES:
        raise DataError(
            f"{len(dataset):,} images of {side} x {side} pixels are past the limit of "
            f"{limits.TRAINING_MAX_PIXEL_BYTES // limits.MIB:,} MiB: give a smaller --size, or fewer images."
        )
    geometry = Geometry(side, side)
    all_labels = dataset.labels_in(dataset.classes)
    pixels, kept = dataset.load(geometry, partial(progress, "Reading images"))
    labels = all_labels[kept]
    counts = np.bincount(labels, minlength=len(dataset.classes))
    if counts.min() < 2:
        raise DataError(
            f"The class {dataset.classes[counts.argmin()]!r} in {dataset.path} has {counts.min()} readable "
            "images, and needs one to learn from and one to score on: add images, or remove the class."
        )
    order = np.random.default_rng(seed).permutation(len(labels))
    share = min(_HELD_OUT_SHARE, _HELD_OUT_MAX_IMAGES / len(labels))
    is_held_out = np.zeros(len(labels), bool)
    for label, count in enumerate(counts):
        is_held_out[np.flatnonzero(labels[order] == label)[: max(1, round(count * share))]] = True
    return TrainingSet(dataset.classes, geometry, pixels, labels, order[~is_held_out], order[is_held_out])
