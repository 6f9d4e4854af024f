"""This device's marked events as samples. They are only ever trained on here, and never uploaded."""

import logging

import numpy as np

from edgenode.cluster.folder import Folder
from edgenode.errors import DataError
from edgenode.images.preprocess import Geometry
from edgenode.learning.config import ModelSpec
from edgenode.learning.samples import Samples, check_memory
from edgenode.models.training.marks import repeated
from edgenode.records.events import own_marked_events
from edgenode.records.marked_pictures import MarkedPicture, class_of, pictures_of

_log = logging.getLogger(__name__)


class MarkedSamples:
    """Reads the marks anew for each round of one run, and logs once why an event is left out."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._skipped = folder, set[tuple[str, str]]()

    def read(self, spec: ModelSpec, others: int) -> Samples | None:
        """With as many repeats as they need beside so many other images. None if there are none."""
        classes = self._folder.read_cluster().membership.classes
        pictures, labels, events = list[MarkedPicture](), list[int](), list[range]()
        for event in own_marked_events(self._folder):
            try:
                if (label := class_of(event, classes)) not in spec.classes:
                    raise DataError(f"The job has no class {label!r}.")
                pictures += pictures_of(event)
            except DataError as error:
                if (skipped := (event.start["event"], str(error))) not in self._skipped:
                    self._skipped.add(skipped)
                    _log.warning("Skipped the marked event %s: %s", *skipped)
                continue
            events.append(range(len(labels), len(pictures)))
            labels += [spec.classes.index(label)] * len(events[-1])
        if not events:
            return None
        check_memory(len(pictures), spec, "The marked events' pictures")
        pixels = np.stack([Geometry(spec.size, spec.size).fit(each.photo()) for each in pictures])
        return Samples(pixels, np.array(labels, np.intp)).at(repeated(events, others))
