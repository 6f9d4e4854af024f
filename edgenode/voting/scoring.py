"""From waiting images to votes."""

import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence

from edgenode.errors import EdgenodeError, ModelError
from edgenode.images.plain import plain_size
from edgenode.limits import SCORE_MAX_IMAGES, SCORE_TARGET_MS
from edgenode.tasks.base import Predictions, Task

# Gives the model's digest, and for each image its row or why it has none.
RunModel = Callable[[Sequence[bytes]], Awaitable[tuple[bytes, Sequence[Predictions | EdgenodeError]]]]

_log = logging.getLogger(__name__)


def pixel_count(image: bytes) -> int:
    """To judge the work by. A small file can hold very many, and one that is not plain is not decoded."""
    return math.prod(plain_size(image) or (0, 0))


class Scorer:
    """Runs the node's model for its voter, in batches that suit the model's speed. A failure is an abstention."""

    def __init__(self, score: RunModel, task: Task) -> None:
        self._score, self._task = score, task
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
        # An image that is refused takes no time, and so says nothing of the model's speed.
        if scored := sum(not isinstance(each, EdgenodeError) for each in scores):
            self.batch_size = max(1, min(SCORE_MAX_IMAGES, int(scored * SCORE_TARGET_MS / elapsed_ms)))
        shape = self._task.shape(1, classes)[1:]
        rows = {
            index: each
            for index, each in enumerate(scores)
            if not isinstance(each, EdgenodeError) and each.shape == shape
        }
        predictions = dict(zip(rows, self._task.to_votes(list(rows.values())), strict=True)) if rows else {}
        return model_digest, [
            each if isinstance(each, EdgenodeError) else predictions.get(index, b"")
            for index, each in enumerate(scores)
        ]
