"""Taking alerts from the outbox to each destination, in order, until each is accepted or refused for good."""

import logging
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from threading import Event, Thread

from edgenode import limits
from edgenode.errors import EdgenodeError
from edgenode.problems import Problems
from edgenode.settings.urls import safe_sentence
from edgenode.watch.alerts import Alert
from edgenode.watch.delivery.outbox import DELIVERED, Outbox

_POLL_S = 0.5
_STOP_TIMEOUT_S = 3.0

_log = logging.getLogger(__name__)


class DeliveryError(EdgenodeError):
    """The destination did not take an alert this time, so it waits and is tried again."""


class AlertRefusedError(EdgenodeError):
    """The destination will never take this alert, so the next one goes out."""


class Destination:
    """The base of whatever receives alerts. Only its own thread calls it."""

    # Its name in the outbox, which outlasts a change of URL.
    kind: str

    @abstractmethod
    def deliver(self, alert: Alert) -> None: ...

    def keep_connected(self) -> None:
        """Called between alerts, and about twice a second while there are none."""

    def close(self) -> None:
        """Called once, as the watcher stops."""


@contextmanager
def delivering(destinations: Sequence[Destination], outbox: Outbox, problems: Problems) -> Iterator[None]:
    """Each destination has its own thread, so that one that is down delays no other."""
    stopping = Event()
    threads = [
        Thread(target=_send, args=(each, outbox, problems, stopping), daemon=True) for each in destinations
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _send(destination: Destination, outbox: Outbox, problems: Problems, stopping: Event) -> None:
    delay_s, kind = limits.DELIVERY_RETRY_MIN_S, destination.kind
    with closing(destination):
        while not stopping.is_set():
            try:
                outbox.save()
                destination.keep_connected()
                if waiting := outbox.oldest(kind, _POLL_S):
                    outbox.settle(waiting[0], kind, _attempt(destination, waiting[1]))
            except Exception as error:  # Delivery has to outlive whatever a server answers.
                sentence = safe_sentence(error, f"Delivery to the {kind}")
                problems.report(kind, f"{sentence} Alerts wait in the outbox.")
                stopping.wait(delay_s)
                delay_s = min(2 * delay_s, limits.DELIVERY_RETRY_MAX_S)
            else:
                delay_s = limits.DELIVERY_RETRY_MIN_S
                problems.clear(kind)


def _attempt(destination: Destination, alert: Alert) -> str:
    try:
        destination.deliver(alert)
    except AlertRefusedError as refusal:
        message = "%s: the %s refused alert %s for good (%s)."
        _log.error(message, alert["watch"], destination.kind, alert["id"], refusal)
        return f"refused ({refusal})"
    return DELIVERED
