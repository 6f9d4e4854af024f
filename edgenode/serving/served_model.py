"""A model as one node serves it: encoded images in, probabilities in the cluster's class order out."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgenode.errors import ImageError
from edgenode.images.augment import DEFAULT_POLICIES, Augmentation, augment
from edgenode.serving.card import check_classes
from edgenode.serving.model import Model, Probabilities


@dataclass(slots=True)
class Scores:
    probabilities: Probabilities
    # By place in the batch. Their rows mean nothing.
    unreadable: dict[int, ImageError] = field(default_factory=dict)


class ServedModel:
    def __init__(self, model: Model, classes: Sequence[str], lie: bool = False) -> None:
        check_classes(model.card, classes, "the cluster")
        self.model = model
        self.geometry = model.card.geometry
        self.class_names = tuple(classes)
        self.classes = np.array(classes, dtype=object)
        self.classes_digest = hashlib.sha256(json.dumps(list(classes)).encode()).digest()[:8]
        self.augmentations: Sequence[Augmentation] = ()
        # Measured while serving, decoding included.
        self.seconds_per_image = model.seconds_per_image
        columns = {label: column for column, label in enumerate(model.card.labels)}
        self._columns = None if model.card.labels == tuple(classes) else [columns[label] for label in classes]
        self._lie = lie

    def score(self, images: Sequence[bytes], tta: bool) -> Scores:
        geometry = self.geometry
        pixels = np.zeros((len(images), geometry.height, geometry.width, 3), np.uint8)
        unreadable = {}
        for place, image in enumerate(images):
            try:
                pixels[place] = geometry.load(image)
            except ImageError as error:
                # A fresh error: the caught one's traceback would keep the decoded photo alive.
                unreadable[place] = ImageError(str(error))
        if tta:
            policies = self.augmentations or DEFAULT_POLICIES
            probabilities = np.stack(
                [self.model.run(augment(each, policies)).mean(axis=0) for each in pixels]
            )
        else:
            probabilities = self.model.run(pixels)
        if self._columns is not None:
            probabilities = probabilities[:, self._columns]
        return Scores(_lies(images, len(self.classes)) if self._lie else probabilities, unreadable)


def _lies(images: Sequence[bytes], class_count: int) -> Probabilities:
    """Full confidence in a class that only the image's bytes decide, so that all liars agree."""
    probabilities = np.zeros((len(images), class_count), np.float32)
    probabilities[np.arange(len(images)), [zlib.crc32(image) % class_count for image in images]] = 1
    return probabilities
