"""Calls that may block for long, kept off the requests that must be answered at once.

Each has a thread of its own, so a hung node holds up nothing else, and none delays the end of the process.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from edgenode.web.wording import as_sentence

T = TypeVar("T")


def start_thread(work: Callable[[], T]) -> "Future[T]":
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="dashboard", daemon=True).start()
    return future


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start_thread(work))


class Refreshed(Generic[T]):
    """The last result of a slow read. It is read again only on demand, once at a time, and after a pause."""

    def __init__(self, read: Callable[[], T], pause_s: float) -> None:
        self._read, self._pause_s = read, pause_s
        self._lock, self._is_idle = threading.Lock(), threading.Event()
        self._is_idle.set()
        self._started_s = self._ended_s = self.read_s = -math.inf
        self.value: T | None = None
        # Why the last read failed.
        self.error: str | None = None

    def is_stale(self, after_s: float) -> bool:
        """Whether it is too old to pass for the present. The first read is allowed as long as any other."""
        since_s = self.read_s if math.isfinite(self.read_s) else self._started_s
        return self.error is not None or time.monotonic() - since_s > after_s

    def refresh(self) -> None:
        with self._lock:
            if self._is_idle.is_set() and time.monotonic() - self._ended_s >= self._pause_s:
                self._is_idle.clear()
                self._started_s = time.monotonic()
                start_thread(self._run)

    def wait(self, patience_s: float) -> None:
        """Until the read in progress has ended, or has lasted this long."""
        self._is_idle.wait(max(0, self._started_s + patience_s - time.monotonic()))

    def _run(self) -> None:
        try:
            self.value, self.read_s, self.error = self._read(), time.monotonic(), None
        except Exception as error:
            self.error = as_sentence(error)
        finally:
            self._ended_s = time.monotonic()
            self._is_idle.set()
