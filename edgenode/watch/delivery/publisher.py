"""The one way by which an alert leaves a watcher, so that every receiver sees the same order."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from edgenode import alerts
from edgenode.alerts import Alert
from edgenode.watch.delivery.outbox import Outbox

_log = logging.getLogger(__name__)


class AlertPublisher:
    """Puts each alert in the outbox and the archive, logs it and announces it. Threads may share it."""

    def __init__(
        self,
        outbox: Outbox,
        destinations: Sequence[str],
        watcher: Alert,
        announce: Callable[[Alert], None],
        archive: Callable[[Alert, Sequence[bytes]], None] = lambda *_: None,
    ) -> None:
        self.outbox, self.destinations = outbox, list(destinations)
        # The keys "watch", "source" and "member", which every alert has.
        self.watcher = watcher
        self._announce, self._archive, self._lock = announce, archive, threading.Lock()
        # Held while an alert is in the outbox and not yet in the archive.
        self.storing = threading.Lock()

    def publish(self, alert: Alert, notes: Mapping[str, Any], examples: Sequence[bytes] = ()) -> None:
        """`notes` are saved with it, and `examples` only archived. A destination is not told of its own problem."""
        destinations = [each for each in self.destinations if each != alert.get("problem")]
        level = logging.WARNING if alert["type"] in (alerts.START, alerts.PROBLEM) else logging.INFO
        with self._lock:
            self._store(alert, destinations, notes, examples)
            _log.log(level, "%s: alert %s: %s", alert["watch"], alert["id"], alerts.summary(alert))
            self._announce(alert)

    def record(self, alert: Alert, notes: Mapping[str, Any] | None = None) -> None:
        """For the history alone: nobody is told."""
        self._store(alert, (), notes or {}, ())

    def _store(
        self, alert: Alert, destinations: Sequence[str], notes: Mapping[str, Any], examples: Sequence[bytes]
    ) -> None:
        with self.storing:
            self.outbox.add(alert, destinations, notes)
            self._archive(alert, examples)
