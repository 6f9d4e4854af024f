"""What is wrong just now. `status`, `doctor`, the dashboard and the metrics all show a node's one list."""

import logging
import threading
from collections.abc import Callable, Iterable

_log = logging.getLogger(__name__)


class Problems:
    """The faults that need a person, a sentence each. Each is logged once, and clears when its cause does."""

    def __init__(self, name: str) -> None:
        # The node or the watcher that has them.
        self.name = name
        self._sentences: dict[str, str] = {}
        self._sources: list[Callable[[], Iterable[str]]] = []
        self._lock = threading.RLock()

    def current(self, without: str | None = None) -> list[str]:
        reported = [sentence for subject, sentence in self.by_subject().items() if subject != without]
        return reported + [sentence for source in self._sources for sentence in source()]

    def by_subject(self) -> dict[str, str]:
        """Those that were reported. An included one has no subject."""
        with self._lock:
            return dict(self._sentences)

    def include(self, source: Callable[[], Iterable[str]]) -> None:
        """For faults that can be read off some part's state, so that nobody has to clear them."""
        self._sources.append(source)

    def report(self, subject: str, sentence: str) -> None:
        with self._lock:
            if self._sentences.get(subject) == sentence:
                return
            self._sentences[subject] = sentence
        _log.warning("%s: %s", self.name, sentence)

    def clear(self, subject: str) -> None:
        with self._lock:
            if self._sentences.pop(subject, None) is None:
                return
        _log.info("%s: the %s is in order again.", self.name, subject)

    def clear_all(self) -> None:
        with self._lock:
            self._sentences.clear()
