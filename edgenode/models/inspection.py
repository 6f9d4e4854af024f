"""What a model file is, and how well it does on a data set. Needs no extra."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edgenode.fusion.combine import Probabilities
from edgenode.images.dataset import Dataset, Indices
from edgenode.progress import Progress, silent
from edgenode.serving.model import Model

_CHUNK_IMAGES = 64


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


def accuracy(answers: Probabilities, labels: Indices) -> float:
    """Top-1 accuracy, as a fraction."""
    return float(np.mean(answers.argmax(axis=1) == labels))


def score(path: Path, dataset: Dataset, progress: Progress = silent) -> dict[str, float]:
    """The accuracy and the images it is of, with classes matched by name. Unreadable images are skipped."""
    model = Model.load(path)
    labels = dataset.labels_in(model.card.labels)
    chunks = dataset.chunks(model.card.geometry, _CHUNK_IMAGES, partial(progress, "Checking"))
    right = np.concatenate([model.run(pixels).argmax(axis=1) == labels[kept] for pixels, kept in chunks])
    return {"accuracy": float(right.mean()), "images": len(right)}
