"""Which node a client's next consensus request goes through.

An origin sees the votes before it casts its own, and says which count. So a client that has no node on its own
device takes the nodes in turn, and liars get no more than their share of its requests.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from edgenode.consensus import liars_tolerated

TURN_REQUESTS = 8
DISPUTE_REQUESTS = 2000
FAILED_S = 60.0
# A voter that backs the majority less often than this share of the median voter's rate is not made an origin.
_DOUBTED_SHARE, _AGREEMENT_STEPS = 0.85, 32


class OriginRotation:
    """Gives each node a turn of a few requests as their origin. The caller holds a lock."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._origin, self._left, self._requests = "", 0, 0
        self._failed_until: dict[str, float] = {}
        self._agreement: defaultdict[str, float] = defaultdict(lambda: 1.0)
        # An origin, a voter that it left out, and the request until which both are passed over.
        self._disputes: list[tuple[str, str, int]] = []

    def choose(self, nodes: Sequence[str], is_on_this_device: Callable[[str], bool]) -> str:
        self._requests += 1
        if not self._left or self._origin not in nodes:
            self._origin, self._left = self._next(nodes, is_on_this_device), TURN_REQUESTS
        self._left -= 1
        return self._origin

    def note_failure(self, origin: str) -> bool:
        """Call when its connection is found to have failed over. Returns whether it is time to try the node again."""
        now = self._clock()
        if now >= self._failed_until.setdefault(origin, now + FAILED_S):
            del self._failed_until[origin]
            return True
        self._left = 0
        return False

    def note_missing(self, origin: str, voters: Sequence[str], size: int) -> None:
        """The origin may have left a voter out, or the voter may have failed it. So both are passed over."""
        for voter in voters:
            if (
                len(self._disputes) < liars_tolerated(size)
                and voter != origin
                and not {origin, voter} & self._disputed
            ):
                self._disputes.append((origin, voter, self._requests + DISPUTE_REQUESTS))
                self._left = 0 if self._origin in (origin, voter) else self._left

    def note_backers(self, origin: str, counted: Sequence[str], backers: Sequence[str]) -> None:
        """An origin's own vote tells nothing, since it saw the others first."""
        for voter in counted if 2 * len(backers) > len(counted) else ():
            if voter != origin:
                self._agreement[voter] += ((voter in backers) - self._agreement[voter]) / _AGREEMENT_STEPS

    def _doubted(self, nodes: Sequence[str]) -> set[str]:
        ranked = sorted(nodes, key=self._agreement.__getitem__)
        least = _DOUBTED_SHARE * self._agreement[ranked[len(ranked) // 2]]
        return {name for name in ranked[: liars_tolerated(len(nodes))] if self._agreement[name] < least}

    @property
    def _disputed(self) -> set[str]:
        return {name for origin, voter, _ in self._disputes for name in (origin, voter)}

    def _next(self, nodes: Sequence[str], is_on_this_device: Callable[[str], bool]) -> str:
        self._disputes = [each for each in self._disputes if self._requests < each[2]]
        now = self._clock()
        working = [name for name in nodes if self._failed_until.get(name, 0) <= now] or nodes
        if own := next(filter(is_on_this_device, working), None):
            return own
        passed_over = self._disputed | self._doubted([name for name in nodes if name not in self._disputed])
        trusted = [name for name in working if name not in passed_over] or working
        # A program that asks once must not always ask the same node.
        after = nodes.index(self._origin) if self._origin in nodes else secrets.randbelow(len(nodes))
        return min(trusted, key=lambda name: (nodes.index(name) - after - 1) % len(nodes))
