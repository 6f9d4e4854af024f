"""When later alerts may go ahead of one that keeps failing.

A destination that fails on one alert looks just like one that is down, until it takes another.
"""

import math
from collections.abc import Mapping

from edgenode import limits
from edgenode.alerts import Alert


class StuckAlert:
    """The oldest alert of a queue, for as long as it fails on a working connection. Each call brings its own time."""

    def __init__(self, number: int, since_s: float) -> None:
        self.number, self._since_s = number, since_s
        self._failures = 0
        # How many later alerts the destination has taken meanwhile.
        self.overtaken = 0
        # When each other choice was last tried, by the alert's number.
        self._tried_s: dict[int, float] = {}

    @property
    def is_hopeless(self) -> bool:
        return self.overtaken >= limits.DELIVERY_MAX_OVERTAKEN

    def after_failure(self, waiting: Mapping[int, Alert], may_be_its_fault: bool, now_s: float) -> int | None:
        """The number of the alert to try in its place, if any. Its own number stands for it without its pictures.

        Each choice is tried only now and then: should the destination come back just between the failure and that
        try, the order is lost.
        """
        self._failures += 1
        hold_s = limits.DELIVERY_HOLD_S if may_be_its_fault else limits.DELIVERY_LONG_HOLD_S
        if self.number not in waiting or self._failures < 2 or now_s - self._since_s < hold_s:
            return None
        self._tried_s = {number: time_s for number, time_s in self._tried_s.items() if number in waiting}
        for number in self._choices(waiting, may_be_its_fault or self.overtaken > 0):
            if now_s - self._tried_s.get(number, -math.inf) >= limits.DELIVERY_LONG_HOLD_S:
                self._tried_s[number] = now_s
                return number
        return None

    def _choices(self, waiting: Mapping[int, Alert], with_its_end: bool) -> list[int]:
        """The oldest alert of each event. Its own end comes last, since the start can never be sent after that."""
        event = waiting[self.number].get("event")
        oldest: dict[str | None, int] = {}
        for number, alert in waiting.items():
            oldest.setdefault(alert.get("event"), number)
        own = [number for number, alert in waiting.items() if alert.get("event") == event]
        return [*oldest.values(), *(own[1:2] if with_its_end else ())]
