"""The task `classify`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion import combine
from edgenode.fusion.decision_rules import CLASSIFICATION_RULES, ONE
from edgenode.fusion.imsp import IMSP_RULES
from edgenode.limits import VOTE_TOP_CLASSES
from edgenode.membership import DEFAULT_TASK
from edgenode.tasks.base import Predictions, Score, Task


class Classification(Task):
    """Each image shows exactly one class. A row holds every class's probability, and sums to 1."""

    name = DEFAULT_TASK
    ensemble_rules = combine.ENSEMBLE_RULES
    imsp_rules = IMSP_RULES
    decision_rules = CLASSIFICATION_RULES

    def shape(self, images: int, classes: int) -> tuple[int, ...]:
        return images, classes

    def is_valid(self, predictions: Predictions, tolerance: float) -> bool:
        # NaN fails every comparison, so it is caught too.
        totals = predictions.sum(axis=1, dtype=np.float64).tolist() if predictions.min() >= 0 else [0.0]
        return all(abs(total - 1) <= tolerance for total in totals)

    def reorder(self, predictions: Predictions, columns: Sequence[int]) -> Predictions:
        return predictions[:, columns]

    def confidence(self, predictions: Predictions) -> NDArray[np.float32]:
        return combine.top_probability(predictions)

    def top(self, predictions: Predictions, count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        return combine.top_classes(predictions, count)

    def to_votes(self, rows: Sequence[Predictions] | Predictions) -> list[bytes]:
        """Pairs of 16-bit class and probability, likeliest first. A row that is no distribution abstains."""
        table = np.array(rows, dtype=np.float64)
        totals = table.sum(axis=1, keepdims=True)
        is_sound = np.isfinite(totals[:, 0]) & (totals[:, 0] > 0) & (table.min(axis=1) >= 0)
        if not is_sound.all():
            table[~is_sound], totals[~is_sound] = 0, 1
        # Rounding down keeps the sum within ONE, as a valid vote's must be.
        table *= ONE / totals
        pairs = np.empty((len(table), min(VOTE_TOP_CLASSES, table.shape[1]), 2), dtype=">u2")
        pairs[..., 0], pairs[..., 1] = combine.top_classes(table, pairs.shape[1])
        return [row.tobytes() if sound else b"" for row, sound in zip(pairs, is_sound.tolist(), strict=True)]

    def to_text(self, top: Sequence[Score]) -> tuple[str, str]:
        best, *others = (f"{label} {value:.1%}" for label, value in top)
        return best, ", ".join(others)
