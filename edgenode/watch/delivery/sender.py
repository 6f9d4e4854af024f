"""Taking alerts from the outbox to each destination, in order, until each is accepted or refused for good."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from threading import Event, Thread

from edgenode import limits
from edgenode.errors import EdgenodeError
from edgenode.problems import Problems
from edgenode.settings.urls import safe_sentence
from edgenode.watch.alerts import Alert
from edgenode.watch.delivery.outbox import DELIVERED, REFUSALS, Outbox

TOO_LARGE = 413
# These HTTP statuses speak of the alert itself. Any other, such as 401 or 404, can be put right while it waits.
FINAL_STATUSES = (400, 409, TOO_LARGE, 422)
_POLL_S = 0.5
_STOP_TIMEOUT_S = 3.0


class DeliveryError(EdgenodeError):
    """The destination did not take an alert. Unless a subclass says more, the alert itself may be the cause."""


class UnavailableDestinationError(DeliveryError):
    """The destination's answer speaks of itself, such as of a wrong password or a quota, and not of the alert."""


class UnreachableDestinationError(UnavailableDestinationError):
    """No connection was made, so the destination has seen nothing of the alert."""


class AlertRefusedError(DeliveryError):
    """The destination will never take this alert, so the next one goes out."""


class Destination:
    """The base of whatever receives alerts. Only its own thread calls it."""

    # Its name in the outbox and in messages, which holds no secret.
    kind: str
    retry_max_s = limits.DELIVERY_RETRY_MAX_S

    @abstractmethod
    def deliver(self, alert: Alert) -> None: ...

    def keep_connected(self) -> None:
        """Called between alerts, and about twice a second while there are none."""

    def withdraw(self) -> None:
        """Removes what it keeps of a watcher that is gone for good. Called after its sender has stopped."""

    def close(self) -> None:
        """Called as the watcher stops, and again after `withdraw`."""


class Sender:
    """Delivers one destination's queue. Its faults are the problem whose subject is the destination's kind."""

    def __init__(
        self,
        destination: Destination,
        outbox: Outbox,
        problems: Problems,
        on_refusal: Callable[[str, str], None],
        before_delivery: Callable[[Alert], None] = lambda alert: None,
    ) -> None:
        """`before_delivery` is called in the sender's thread, once before the first attempt at each alert."""
        self._before_delivery = before_delivery
        # The numbers of the waiting alerts that it has been called for.
        self._attempted: set[int] = set()
        self._destination, self._outbox, self._problems = destination, outbox, problems
        self._kind, self._on_refusal = destination.kind, on_refusal
        # The sentence on the last alert that was refused since the watcher started, even if later ones got through.
        self.last_refusal: str | None = None

    def run(self, stopping: Event) -> None:
        delay_s = limits.DELIVERY_RETRY_MIN_S
        with closing(self._destination):
            while not stopping.is_set():
                try:
                    self._send_next()
                except Exception as error:  # Delivery has to outlive whatever a server answers.
                    sentence = safe_sentence(error, f"Delivery to the {self._kind}")
                    self._problems.report(self._kind, f"{sentence} Alerts wait in the outbox.")
                    stopping.wait(delay_s)
                    delay_s = min(2 * delay_s, self._destination.retry_max_s)
                else:
                    delay_s = limits.DELIVERY_RETRY_MIN_S

    def _send_next(self) -> None:
        outbox, kind = self._outbox, self._kind
        outbox.save()
        self._destination.keep_connected()
        if waiting := outbox.oldest(kind, _POLL_S):
            self._attempt(*waiting)
        elif refusal := outbox.note(REFUSALS, {}).get(kind):
            self._problems.report(kind, refusal)
        else:
            self._problems.clear(kind)

    def _attempt(self, number: int, alert: Alert) -> None:
        """The alert is settled last, so that whoever waits for an empty queue sees all that follows from it."""
        if number not in self._attempted:
            self._attempted = {number}
            self._before_delivery(alert)
        try:
            self._destination.deliver(alert)
        except AlertRefusedError as cause:
            sentence = self.last_refusal = f"The {self._kind} refused alert {alert['id']} for good ({cause})."
            self._on_refusal(self._kind, sentence)
            self._outbox.settle(number, self._kind, f"refused ({cause})", sentence)
        else:
            self._problems.clear(self._kind)
            self._outbox.settle(number, self._kind, DELIVERED)


@contextmanager
def delivering(senders: Sequence[Sender]) -> Iterator[None]:
    """Each destination has its own thread, so that one that is down delays no other."""
    stopping = Event()
    threads = [Thread(target=each.run, args=(stopping,), daemon=True) for each in senders]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
