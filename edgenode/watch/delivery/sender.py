"""Taking alerts from the outbox to one destination, in order, until each is accepted or refused for good."""

import logging
import threading
from typing import Protocol

from edgenode import limits
from edgenode.errors import EdgenodeError
from edgenode.problems import Problems
from edgenode.watch.alerts import Alert
from edgenode.watch.delivery.outbox import DELIVERED, Outbox

_POLL_S = 0.5

_log = logging.getLogger(__name__)


class DeliveryError(EdgenodeError):
    """Worth trying again."""


class AlertRefusedError(EdgenodeError):
    """The destination will never take this alert."""


class Destination(Protocol):
    # Its name in the outbox, which outlasts a change of URL.
    kind: str

    def tend(self) -> None:
        """Called between alerts, and about twice a second while there are none."""

    def deliver(self, alert: Alert) -> None: ...

    def close(self) -> None: ...


def keep_delivering(
    destination: Destination, outbox: Outbox, problems: Problems, stopping: threading.Event
) -> None:
    delay_s, kind = limits.DELIVERY_RETRY_MIN_S, destination.kind
    try:
        while not stopping.is_set():
            try:
                outbox.save()
                destination.tend()
                if waiting := outbox.oldest(kind, _POLL_S):
                    outbox.settle(waiting[0], kind, _attempt(destination, waiting[1]))
            except Exception as error:  # Delivery has to outlive whatever a server answers.
                known = isinstance(error, DeliveryError)
                sentence = str(error) if known else f"Delivery to the {kind} failed ({type(error).__name__})."
                problems.report(kind, f"{sentence} Alerts wait in the outbox.")
                stopping.wait(delay_s)
                delay_s = min(2 * delay_s, limits.DELIVERY_RETRY_MAX_S)
            else:
                delay_s = limits.DELIVERY_RETRY_MIN_S
                problems.clear(kind)
    finally:
        destination.close()


def _attempt(destination: Destination, alert: Alert) -> str:
    try:
        destination.deliver(alert)
    except AlertRefusedError as refusal:
        _log.error(
            "%s: the %s refused alert %s for good (%s).",
            alert["watch"],
            destination.kind,
            alert["id"],
            refusal,
        )
        return f"refused ({refusal})"
    return DELIVERED
