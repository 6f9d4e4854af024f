"""Adding marked events to the examples from boxes."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from edgenode.errors import DataError, ImageError
from edgenode.images.dataset import Dataset
from edgenode.images.decode import decode, read_file
from edgenode.images.preprocess import Geometry, Pixels, join_panels, split_panels
from edgenode.models.training.regions.examples import NO_SEQUENCE, Example, RegionExamples
from edgenode.records.marked_data import PictureOrigin, panels_path, picture_origins
from edgenode.text import listed

# A region is in the middle of its panel, and nothing more is known of where the thing is.
_OUTLINE = (0.15, 0.15, 0.85, 0.85)

_log = logging.getLogger(__name__)


def add_marked_events(found: RegionExamples, exports: Sequence[Dataset]) -> set[PictureOrigin]:
    """Gives the events that were added. A picture's class is that of the class folder in which it now lies."""
    changes, stills = defaultdict[PictureOrigin, list[int]](list), defaultdict[PictureOrigin, list[int]](list)
    for dataset in exports:
        if unknown := [name for name in dataset.classes if name not in found.classes]:
            raise DataError(
                f"{dataset.path} has the class {unknown[0]!r}, and the boxes only {listed(found.classes)}: "
                "mark those events --as one of these, and export again."
            )
        labels = dataset.labels_in(found.classes).tolist()
        for index, origin in enumerate(picture_origins(dataset) or ()):
            try:
                panels = _panels(dataset, index, origin, found.geometry.width // 2)
            except ImageError as error:
                _log.warning("Skipped %s: %s", dataset.name(index), error)
                continue
            example = Example(labels[index], NO_SEQUENCE, outline=_OUTLINE)
            # As the served model chooses between its two networks.
            if np.array_equal(panels[0], panels[-1]):
                stills[origin].append(found.stills.add(panels[-1], example))
            else:
                changes[origin].append(found.changes.add(join_panels(panels), example))
    found.changes.marked, found.stills.marked = list(changes.values()), list(stills.values())
    return {*changes, *stills}


def _panels(dataset: Dataset, index: int, origin: PictureOrigin, side: int) -> Pixels:
    """A plain photo is shown as a view that has not changed."""
    panel = Geometry(side, side)
    if not origin.has_panels:
        return np.stack([dataset.pixels(index, panel)] * 4)
    picture = np.asarray(decode(read_file(panels_path(dataset, index))))
    if picture.shape[0] % 2 or picture.shape[1] % 2:
        raise ImageError("It is not four panels of one size.")
    return np.stack([panel.fit(Image.fromarray(each)) for each in split_panels(picture)])
