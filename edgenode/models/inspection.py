"""What a model file is, and how well it does on a data set. Needs no extra."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edgenode.images.dataset import Dataset
from edgenode.progress import Progress, silent
from edgenode.serving.model import Model

_CHUNK_IMAGES = 64


@dataclass(frozen=True)
class Score:
    accuracy: float
    images: int


def describe(path: Path) -> dict[str, Any]:
    """The card and the file's own facts, after the self-test that a node runs."""
    model = Model.load(path, threads=1)
    card = model.card
    return {
        "file": str(path),
        "name": card.name,
        "digest": model.digest.hex(),
        "bytes": path.stat().st_size,
        "labels": list(card.labels),
        **asdict(card.geometry),
        "macs": card.macs,
        "provider": model.provider,
        "notes": card.notes,
    }


def score(path: Path, dataset: Dataset, progress: Progress = silent) -> Score:
    """Top-1 accuracy as a fraction, with classes matched by name. Unreadable images are skipped."""
    model = Model.load(path)
    labels = dataset.labels_in(model.card.labels)
    right = seen = 0
    for pixels, indices in dataset.chunks(model.card.geometry, _CHUNK_IMAGES, partial(progress, "Checking")):
        right += int(np.sum(model.run(pixels).argmax(axis=1) == labels[indices]))
        seen += len(indices)
    return Score(right / seen, seen)
