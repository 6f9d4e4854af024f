"""What `classify_many` shares between the two clients."""

import os
from collections import deque

from PIL import Image

from edgenode.client.dispatcher import SHRINK_THREADS
from edgenode.errors import UsageError
from edgenode.inference.request import Request, Result

_START, _LEAST, _MOST = 4, 2, 256
# Large photos take memory, and their timeout runs while they wait to be shrunk.
_MOST_HEAVY, _MOST_HEAVY_BYTES = 2 * SHRINK_THREADS + 2, 32_000_000
# The window grows while answers take less than this share of the timeout, so a slow device is never flooded.
_TIMEOUT_SHARE = 1 / 8


class PipelineWindow:
    """The requests that `classify_many` has started ahead of its results. It narrows when answers are slow."""

    def __init__(self) -> None:
        self.requests: deque[Request] = deque()
        self._size = _START
        self._heavy = self._heavy_bytes = 0

    def add(self, request: Request) -> None:
        self.requests.append(request)
        self._heavy += request.photo is not None
        self._heavy_bytes += request.photo_bytes

    def must_take(self) -> bool:
        """Whether the oldest request is done, or has to be waited for before another starts."""
        if not self.requests:
            return False
        return (
            len(self.requests) >= self._size
            or self._heavy >= _MOST_HEAVY
            or self._heavy_bytes >= _MOST_HEAVY_BYTES
            or self.requests[0].result is not None
        )

    def take(self) -> Result:
        """The oldest request's result, which has come."""
        request = self.requests.popleft()
        result = request.result
        assert result is not None
        self._heavy -= request.photo is not None
        self._heavy_bytes -= request.photo_bytes
        if result.latency_ms > request.options.timeout_s * 1000 * _TIMEOUT_SHARE:
            self._size = max(_LEAST, self._size - 1)
        elif result.exception is None:
            self._size = min(_MOST, self._size + 1)
        return result


def check_many(images: object) -> None:
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise UsageError("classify_many takes several images: put this one in a list, or call classify.")
