"""Runs the node's model on waiting images, and turns its probabilities into predictions to sign."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from edgenode.errors import EdgenodeError, ModelError
from edgenode.fusion.decision_rules import ONE
from edgenode.limits import SCORE_MAX_IMAGES, SCORE_TARGET_MS, VOTE_TOP_CLASSES

Scores = Sequence[NDArray[np.float32] | EdgenodeError]
Score = Callable[[Sequence[bytes]], Awaitable[tuple[bytes, Scores]]]

_log = logging.getLogger(__name__)


def to_predictions(rows: Sequence[NDArray[np.float32]]) -> list[bytes]:
    """Each row's likeliest classes in fixed point. A row that is no distribution abstains."""
    table = np.array(rows, dtype=np.float64)
    totals = table.sum(axis=1, keepdims=True)
    is_sound = np.isfinite(totals[:, 0]) & (totals[:, 0] > 0) & (table.min(axis=1) >= 0)
    if not is_sound.all():
        table[~is_sound], totals[~is_sound] = 0, 1
    each = np.arange(len(table))
    pairs = np.empty((len(table), min(VOTE_TOP_CLASSES, table.shape[1]), 2), dtype=">u2")
    # Rounding down keeps the sum within ONE, as a valid vote's must be.
    table *= ONE / totals
    for rank in range(pairs.shape[1]):
        pairs[:, rank, 0] = best = table.argmax(axis=1)
        pairs[:, rank, 1] = table[each, best]
        table[each, best] = -1
    return [row.tobytes() if sound else b"" for row, sound in zip(pairs, is_sound.tolist(), strict=True)]


class Scorer:
    def __init__(self, score: Score) -> None:
        self._score = score
        # A slow model takes few images at once, so that the first votes do not wait for the last.
        self.batch_size = 1

    async def predict(
        self, images: Sequence[bytes], classes: int
    ) -> tuple[bytes, list[bytes | EdgenodeError]]:
        started = time.monotonic()
        try:
            model_digest, scores = await self._score(images)
            if len(scores) != len(images) or len(model_digest) > 32:
                raise ModelError("The model's answers do not match the images.")
        except EdgenodeError as error:
            return b"", [error] * len(images)
        except Exception:
            _log.exception("The model failed, so this node abstains.")
            return b"", [b""] * len(images)
        elapsed_ms = max(1000 * (time.monotonic() - started), 1.0)
        self.batch_size = max(1, min(SCORE_MAX_IMAGES, int(len(images) * SCORE_TARGET_MS / elapsed_ms)))
        rows = {
            index: each
            for index, each in enumerate(scores)
            if not isinstance(each, EdgenodeError) and classes and each.shape == (classes,)
        }
        predictions = dict(zip(rows, to_predictions(list(rows.values())), strict=True)) if rows else {}
        return model_digest, [
            each if isinstance(each, EdgenodeError) else predictions.get(index, b"")
            for index, each in enumerate(scores)
        ]
