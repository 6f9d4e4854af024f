"""Taking alerts from the outbox to each destination, in order, until each is accepted, refused or given up."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from threading import Event, Thread

from edgenode import limits
from edgenode.alerts import Alert, without_pictures
from edgenode.errors import EdgenodeError
from edgenode.problems import Problems
from edgenode.settings.urls import safe_sentence
from edgenode.watch.delivery.losses import review_losses
from edgenode.watch.delivery.outbox import DELIVERED, GIVEN_UP, REFUSALS, Outbox
from edgenode.watch.delivery.stuck import StuckAlert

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
        self._destination, self.outbox, self._problems = destination, outbox, problems
        self.kind, self._on_refusal, self._before_delivery = destination.kind, on_refusal, before_delivery
        # The numbers of the waiting alerts that have been tried.
        self._attempted: set[int] = set()
        self._stuck: StuckAlert | None = None
        # The sentence on the last alert that was refused since the watcher started, even if later ones got through.
        self.last_refusal: str | None = None

    def run(self, stopping: Event) -> None:
        delay_s = limits.DELIVERY_RETRY_MIN_S
        with closing(self._destination):
            while not stopping.is_set():
                try:
                    self._send_next()
                except Exception as error:  # Delivery has to outlive whatever a server answers.
                    if isinstance(error, UnreachableDestinationError):
                        self._stuck = None
                    sentence = safe_sentence(error, f"Delivery to the {self.kind}")
                    self._problems.report(self.kind, f"{sentence} Alerts wait in the outbox.")
                    stopping.wait(delay_s)
                    delay_s = min(2 * delay_s, self._destination.retry_max_s)
                else:
                    delay_s = limits.DELIVERY_RETRY_MIN_S

    def _send_next(self) -> None:
        outbox, kind = self.outbox, self.kind
        outbox.save()
        self._destination.keep_connected()
        if waiting := outbox.oldest(kind, _POLL_S):
            self._send_oldest(*waiting)
        elif refusal := outbox.note(REFUSALS, {}).get(kind):
            self._problems.report(kind, refusal)
        else:
            self._problems.clear(kind)

    def _send_oldest(self, number: int, alert: Alert) -> None:
        """An alert is settled last, so that whoever waits for an empty queue sees all that follows from it."""
        if self._stuck is None or self._stuck.number != number:
            self._stuck = StuckAlert(number, time.monotonic())
        try:
            self._attempt(number, alert)
        except AlertRefusedError as cause:
            self._settle_refusal(number, alert, cause)
        except UnreachableDestinationError:
            raise
        except Exception as failure:
            if not self._get_past(self._stuck, alert, failure):
                raise
        else:
            self._problems.clear(self.kind)
            self.outbox.settle(number, self.kind, DELIVERED)

    def _get_past(self, stuck: StuckAlert, alert: Alert, failure: Exception) -> bool:
        """Whether the queue has moved, although its oldest alert has just failed."""
        if stuck.is_hopeless:
            self._give_up(stuck.number, alert)
            return True
        may_be_its_fault = not isinstance(failure, UnavailableDestinationError)
        number = stuck.after_failure(self.outbox.waiting(self.kind), may_be_its_fault, time.monotonic())
        if number is None:
            return False
        other = without_pictures(alert) if number == stuck.number else self.outbox.whole_alert(number)
        if other is None or other == alert:
            return False
        try:
            self._attempt(number, other)
        except AlertRefusedError as cause:
            # An end that was refused before its start was delivered would leave the event open there.
            if other["event"] == alert["event"]:
                return False
            self._settle_refusal(number, other, cause)
            return True
        if number == stuck.number:
            self.outbox.record_loss(
                GIVEN_UP,
                f"The {self.kind} kept failing on alert {alert['id']}, and took it without its pictures.",
            )
        elif other["event"] == alert["event"]:
            self._give_up(stuck.number, alert)
        stuck.overtaken += 1
        self.outbox.settle(number, self.kind, DELIVERED)
        return True

    def _attempt(self, number: int, alert: Alert) -> None:
        if number not in self._attempted:
            self._attempted = {number} | (self._attempted & self.outbox.waiting(self.kind).keys())
            self._before_delivery(alert)
        self._destination.deliver(alert)

    def _settle_refusal(self, number: int, alert: Alert, cause: AlertRefusedError) -> None:
        sentence = self.last_refusal = f"The {self.kind} refused alert {alert['id']} for good ({cause})."
        self._on_refusal(self.kind, sentence)
        self.outbox.settle(number, self.kind, f"refused ({cause})", sentence)

    def _give_up(self, number: int, alert: Alert) -> None:
        """It is a problem of its own, since the destination's is open already and is about to recover."""
        self.last_refusal = (
            f"The {self.kind} took others but kept failing on alert {alert['id']}, which is given up."
        )
        self.outbox.record_loss(GIVEN_UP, self.last_refusal)
        self.outbox.settle(number, self.kind, "given up (it kept failing)")


@contextmanager
def delivering(senders: Sequence[Sender], outbox: Outbox | None = None) -> Iterator[None]:
    """Each destination has its own thread, so that one that is down delays no other.

    Another keeps the problems of the senders' outbox up to date. Give `outbox` where there may be no sender.
    """
    stopping, named = Event(), [each.kind for each in senders]
    threads = [Thread(target=each.run, args=(stopping,), daemon=True) for each in senders]
    if outbox := outbox or next((each.outbox for each in senders), None):
        review_losses(outbox, named, time.time())
        threads.append(Thread(target=_keep_reviewing, args=(outbox, named, stopping), daemon=True))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _keep_reviewing(outbox: Outbox, named: Sequence[str], stopping: Event) -> None:
    while not stopping.wait(_POLL_S):
        review_losses(outbox, named, time.time())
