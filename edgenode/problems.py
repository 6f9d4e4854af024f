"""What is wrong just now, by subject, so that each is said once and clears when its cause does."""

import logging
import threading
from collections.abc import Callable

_log = logging.getLogger(__name__)


class Problems:
    def __init__(self, name: str) -> None:
        self.name = name
        self._sentences: dict[str, str] = {}
        self._lock = threading.RLock()
        self.on_change: Callable[[], None] = lambda: None

    def current(self) -> list[str]:
        with self._lock:
            return list(self._sentences.values())

    def report(self, subject: str, sentence: str) -> None:
        with self._lock:
            if self._sentences.get(subject) == sentence:
                return
            self._sentences[subject] = sentence
        _log.warning("%s: %s", self.name, sentence)
        self.on_change()

    def clear(self, subject: str) -> None:
        with self._lock:
            if self._sentences.pop(subject, None) is None:
                return
        _log.info("%s: the %s is in order again.", self.name, subject)
        self.on_change()

    def clear_all(self) -> None:
        with self._lock:
            self._sentences.clear()
