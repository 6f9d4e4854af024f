"""A client's unanswered requests and the pace of answers, so that an excess is refused before it costs anything."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence

from edgenode import limits
from edgenode.client.request import Request
from edgenode.errors import OverloadedError

# Below this many, a refusal is left to the node, which knows its model's speed.
_JUDGED_MIN = 32
# Shares of a request's timeout. The wait is shorter than a node allows, so that what is let in is not refused later.
_WAIT_SHARE = 0.4
_QUEUEING_SHARE = 0.05
# The pace looks back over about this much busy time, so a short stall, such as a failover, hardly moves it.
_MEMORY_S = 4.0


class Backlog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: OrderedDict[Request, None] = OrderedDict()
        self._answers = self._busy_s = self._counted_at = 0.0

    def admit(self, request: Request, is_paced: bool) -> None:
        """A paced request comes from a window that slows down by itself."""
        with self._lock:
            count = len(self._waiting)
            if count >= limits.CLIENT_QUEUE_MAX_IMAGES:
                raise OverloadedError(
                    f"The client's queue is full, at {limits.CLIENT_QUEUE_MAX_IMAGES:,} images: use classify_many."
                )
            if count >= _JUDGED_MIN and not is_paced and self._is_too_long(request, count):
                raise OverloadedError(
                    "Images are being sent faster than the node answers: send fewer at a time."
                )
            if not count:
                self._counted_at = request.started
            self._waiting[request] = None

    def release(self, requests: Sequence[Request], answers: int) -> None:
        with self._lock:
            if self._waiting:
                now = time.monotonic()
                elapsed_s, self._counted_at = now - self._counted_at, now
                kept = math.exp(-elapsed_s / _MEMORY_S)
                self._answers = kept * self._answers + answers
                self._busy_s = kept * self._busy_s + elapsed_s
            for request in requests:
                self._waiting.pop(request, None)

    def _is_too_long(self, request: Request, count: int) -> bool:
        now, timeout_s = request.started, request.options.timeout_s
        # A burst is answered in batches, at a far better pace than the single requests before it.
        if now - next(iter(self._waiting)).started < _QUEUEING_SHARE * timeout_s:
            return False
        pace_s = (self._busy_s + now - self._counted_at) / (self._answers + 1)
        return count * pace_s > _WAIT_SHARE * timeout_s
