"""A model as one node serves it."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgenode.errors import ImageError
from edgenode.images.augment import DEFAULT_POLICIES, Augmentation, augment
from edgenode.membership import Membership
from edgenode.serving.card import check_classes
from edgenode.serving.model import Model
from edgenode.tasks.base import Predictions


@dataclass(slots=True)
class ModelOutput:
    """What a model made of a batch of image files: a row for each, and which could not be read."""

    predictions: Predictions
    # By place in the batch. Their rows mean nothing.
    unreadable: dict[int, ImageError] = field(default_factory=dict)


class ServedModel:
    """A model fitted to a cluster: image files in, predictions in the cluster's class order out."""

    def __init__(self, model: Model, membership: Membership, lie: bool = False) -> None:
        classes = membership.classes
        check_classes(model.card, classes, "the cluster", membership.task)
        self.task = model.task
        self.model = model
        self.geometry = model.card.geometry
        self._fitted_to = (membership.task, classes)
        self.classes = np.array(classes, dtype=object)
        self.classes_digest = hashlib.sha256(json.dumps(list(classes)).encode()).digest()[:8]
        self.augmentations: Sequence[Augmentation] = ()
        # Measured while serving, decoding included.
        self.seconds_per_image = model.seconds_per_image
        columns = {label: column for column, label in enumerate(model.card.labels)}
        self._columns = None if model.card.labels == tuple(classes) else [columns[label] for label in classes]
        self._lie = lie

    def fits(self, membership: Membership) -> bool:
        return self._fitted_to == (membership.task, membership.classes)

    def score(self, images: Sequence[bytes], tta: bool) -> ModelOutput:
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
            predictions = np.stack([self.model.run(augment(each, policies)).mean(axis=0) for each in pixels])
        else:
            predictions = self.model.run(pixels)
        if self._columns is not None:
            predictions = self.task.reorder(predictions, self._columns)
        return ModelOutput(_lies(images, len(self.classes)) if self._lie else predictions, unreadable)


def _lies(images: Sequence[bytes], class_count: int) -> Predictions:
    """Full confidence in a class that only the image's bytes decide, so that all liars agree."""
    predictions = np.zeros((len(images), class_count), np.float32)
    predictions[np.arange(len(images)), [zlib.crc32(image) % class_count for image in images]] = 1
    return predictions
