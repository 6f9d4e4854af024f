"""The one way by which an alert leaves a watcher, so that every receiver sees the same order."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from edgenode.watch import alerts
from edgenode.watch.alerts import Alert
from edgenode.watch.delivery.outbox import Outbox

_log = logging.getLogger(__name__)


class AlertPublisher:
    """Puts each alert in the outbox, logs it and announces it. Threads may share it."""

    def __init__(
        self, outbox: Outbox, destinations: Sequence[str], watcher: Alert, announce: Callable[[Alert], None]
    ) -> None:
        self.outbox, self.destinations = outbox, list(destinations)
        # The keys "watch", "source" and "member", which every alert has.
        self.watcher = watcher
        self._announce, self._lock = announce, threading.Lock()

    def publish(self, alert: Alert, notes: Mapping[str, Any]) -> None:
        """`notes` are saved with it. A destination is not told of its own problem."""
        destinations = [each for each in self.destinations if each != alert.get("problem")]
        level = logging.WARNING if alert["type"] in (alerts.START, alerts.PROBLEM) else logging.INFO
        with self._lock:
            self.outbox.add(alert, destinations, notes)
            _log.log(level, "%s: alert %s: %s", alert["watch"], alert["id"], alerts.summary(alert))
            self._announce(alert)
