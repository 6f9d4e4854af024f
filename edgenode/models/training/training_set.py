"""Loading data sets into memory for training, and splitting them."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgenode import limits
from edgenode.errors import DataError
from edgenode.images.dataset import Dataset, Indices
from edgenode.images.preprocess import Geometry, Pixels
from edgenode.models.normalization import Normalization
from edgenode.models.training.marks import repeated
from edgenode.progress import Progress
from edgenode.records.marked_data import picture_origins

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
    # Marked events beside other data, with repeats. Every model learns all of them, and none is scored on them.
    marked: Indices

    def digest(self) -> str:
        digest = hashlib.sha256(self.pixels.data)
        digest.update(repr((self.classes, self.labels.tolist())).encode())
        digest.update(self.marked.tobytes())
        return digest.hexdigest()

    def normalization(self) -> Normalization:
        # One image at a time: numpy would take eight bytes for every value of them all.
        sample = (self.pixels[index].reshape(-1, 3) / 255 for index in self.training[:_STATISTICS_MAX_IMAGES])
        mean, square = np.mean([(each.mean(axis=0), np.square(each).mean(axis=0)) for each in sample], axis=0)
        std = np.sqrt(np.maximum(square - mean**2, _STD_MIN**2))
        return Normalization.of(mean.round(3).tolist(), std.round(3).tolist())


def load_training_set(
    data: Dataset | Sequence[Dataset], side: int, seed: int, progress: Progress
) -> TrainingSet:
    """Every image is stretched to a square, so that the models see the whole frame."""
    datasets = [data] if isinstance(data, Dataset) else data
    if (total := sum(map(len, datasets))) * side * side * 3 > limits.TRAINING_MAX_PIXEL_BYTES:
        raise DataError(
            f"{total:,} images of {side} x {side} pixels are past the limit of "
            f"{limits.TRAINING_MAX_PIXEL_BYTES // limits.MIB:,} MiB: give a smaller --size, or fewer images."
        )
    geometry, classes = (
        Geometry(side, side),
        tuple(dict.fromkeys(name for each in datasets for name in each.classes)),
    )
    pixels, labels, events = _load(datasets, classes, geometry, progress)
    is_marked, random = np.zeros(len(labels), bool), np.random.default_rng(seed)
    is_marked[[index for event in events for index in event]] = True
    order = random.permutation(len(labels))
    photos = order[~is_marked[order]]
    for label, count in enumerate(np.bincount(labels[photos], minlength=len(classes))):
        if count < 2 and label not in labels[is_marked]:
            path = next(each.path for each in datasets if classes[label] in each.classes)
            raise DataError(
                f"The class {classes[label]!r} in {path} has {count} readable "
                "images, and needs one to learn from and one to score on: add images, or remove the class."
            )
    if len(photos):
        is_held_out = _held_out(photos[:, None].tolist(), labels)
        training, marked = photos[~is_held_out[photos]], repeated(events, len(photos))
    else:
        is_held_out = _held_out([events[at] for at in random.permutation(len(events))], labels)
        training, marked = order[~is_held_out[order]], order[:0]
    return TrainingSet(classes, geometry, pixels, labels, training, order[is_held_out[order]], marked)


def _load(
    datasets: Sequence[Dataset], classes: tuple[str, ...], geometry: Geometry, progress: Progress
) -> tuple[Pixels, Indices, list[list[int]]]:
    """The readable images, their labels, and the indices of each marked event's."""
    parts, labels, events = [], list[Indices](), defaultdict[str, list[int]](list)
    for dataset in datasets:
        all_labels, origins = dataset.labels_in(classes), picture_origins(dataset)
        pixels, kept = dataset.load(geometry, partial(progress, "Reading images"))
        if origins:
            for at, index in enumerate(kept, sum(map(len, labels))):
                events[origins[index].event].append(at)
        parts.append(pixels)
        labels.append(all_labels[kept])
    return np.concatenate(parts) if parts[1:] else parts[0], np.concatenate(labels), list(events.values())


def _held_out(groups: list[list[int]], labels: Indices) -> NDArray[np.bool_]:
    """The first groups of each class, but never its only one. One event's pictures are too alike to be parted."""
    share, is_held_out = min(_HELD_OUT_SHARE, _HELD_OUT_MAX_IMAGES / len(groups)), np.zeros(len(labels), bool)
    by_class = defaultdict(list)
    for group in groups:
        by_class[labels[group[0]]].append(group)
    for own in by_class.values():
        for group in own[: min(max(1, round(len(own) * share)), len(own) - 1)]:
            is_held_out[group] = True
    return is_held_out
