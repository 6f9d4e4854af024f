"""When and where to dial one peer."""

import itertools
import math
from collections.abc import Callable, Sequence

from edgenode import limits
from edgenode.cluster.links.connection import PeerConnection, Route

_HINTS_MAX, _DIALS_MAX = 4, 12
_PAUSE_MIN_S, _BETTER_PAUSE_MIN_S = 1.0, 60.0
# A pause is this share of the time for which dialling has been in vain.
_PAUSE_SHARE = 1 / 8
# A request that misses the peer has it dialled, but no more often than this.
_NEEDED_PAUSE_S = 5.0
# A direct connection gets this head start on a relayed one.
_RELAY_DELAY_S, _NEXT_RELAY_S = 1.0, 5.0
_DISTRUST_S, _RELAYS_TURN_S = 15.0, 10.0


class DialPlan:
    """The addresses of a peer, and the pauses between attempts, which grow so that a dead peer costs little."""

    def __init__(self, address: str | None, is_fixed: bool, now: float) -> None:
        # The last one that worked, or else the best guess.
        self.address, self.is_fixed = address, is_fixed
        self._given = address
        self._hints: list[str] = []
        # By the peer that told of it.
        self._reported: dict[str, str] = {}
        self._failures, self._failed_at = 0, -math.inf
        # Hints that are tried even while the link is up, so that clients learn where the peer is.
        self._unverified: list[str] = []
        self._dialled_at = self._relayed_at = -math.inf
        self._is_needed = self._has_new_address = False
        self._relay_turn, self._attempts = 0, itertools.count(1)
        self._since = self._pauses_since = now

    def restart(self, since: float) -> None:
        """The link has changed. Dialling starts again at this time, with short pauses."""
        self._since = self._pauses_since = since

    def shorten_pauses(self, now: float) -> None:
        self._pauses_since = now

    def suggest(self, address: str) -> None:
        """The peer itself seems to be at `address`. Trying is safe, because its certificate is pinned."""
        if self.is_fixed:
            return
        if address != self.address:
            self._unverified = [*self._unverified, address][-_HINTS_MAX:]
        self._hints = [address, *(hint for hint in self._hints if hint != address)][:_HINTS_MAX]
        self.address, self._has_new_address = self.address or address, True

    def note_reported(self, teller: str, address: str) -> None:
        """Another peer's word, which displaces nobody else's."""
        if not self.is_fixed and address != self._reported.get(teller):
            self._is_needed |= address not in (self.address, *self._reported.values())
            self._reported[teller] = address

    def note_failure(self, now: float) -> None:
        """A direct connection has stalled. It may have led through a liar, which can pass TCP on as it likes."""
        self._failures = self._failures + 1 if now - self._failed_at < 2 * limits.REDIAL_RELAYED_MAX_S else 1
        self._failed_at = now

    def prefers_a_relay(self, now: float) -> bool:
        """From the second stall on, for longer after each."""
        pause_s = min(limits.REDIAL_RELAYED_MAX_S, _DISTRUST_S * (4 ** min(self._failures - 1, 8) - 1))
        return not self.is_fixed and now - self._failed_at < pause_s

    def hurry(self, now: float) -> None:
        self._is_needed |= now - self._dialled_at > _NEEDED_PAUSE_S

    def due_routes(
        self,
        now: float,
        current: PeerConnection | None,
        pending: Sequence[PeerConnection],
        relays: Callable[[], list[str]],
        is_alone: bool,
    ) -> list[Route]:
        """What to dial now, beside the connection that is up and those that are being dialled."""
        dialled = {each.route.address for each in pending}
        places = [each for each in self._due_addresses(now, current, relays, is_alone) if each not in dialled]
        room = max(0, _DIALS_MAX - len(pending))
        routes = [Route(True, each, "", next(self._attempts), self.is_fixed) for each in places[:room]]
        # A handshake through a relay takes a few round trips, and the next relay is tried only after them.
        started = {each.route.relay: each.started_at for each in pending if each.route.relay}
        if (current is None or current.is_lagging) and all(
            now - at > _NEXT_RELAY_S for at in started.values()
        ):
            in_use = {*started, current.route.relay if current else ""}
            if relay := self._due_relay(now, [each for each in relays() if each not in in_use]):
                routes.append(Route(True, "", relay, next(self._attempts)))
        return routes

    def _due_addresses(
        self, now: float, current: PeerConnection | None, relays: Callable[[], list[str]], is_alone: bool
    ) -> list[str]:
        if current is None:
            if self.prefers_a_relay(now) and now < self._since + _RELAYS_TURN_S and relays():
                return []
            most_s = limits.REDIAL_ALONE_MAX_S if is_alone else limits.REDIAL_MAX_S
            is_hurried = self._is_needed or self._has_new_address
            return self._due(now, _PAUSE_MIN_S if is_hurried else self._pause_s(now, most_s))
        if not current.route.relay and (current.is_fixed or not self.is_fixed):
            unverified, self._unverified = self._unverified, []
            return list(dict.fromkeys(unverified))
        # There may be a better route. Behind NAT that is in vain for ever, so it soon becomes rare.
        pause_s = min(
            limits.REDIAL_RELAYED_MAX_S, max(_BETTER_PAUSE_MIN_S, 8 * (self._dialled_at - self._since))
        )
        return (
            []
            if self.prefers_a_relay(now)
            else self._due(now, _PAUSE_MIN_S if self._has_new_address else pause_s)
        )

    def _due_relay(self, now: float, relays: Sequence[str]) -> str | None:
        """Each in turn, since one may only claim to reach the peer."""
        due_at = max(self._since + _RELAY_DELAY_S, self._relayed_at + self._pause_s(now, limits.REDIAL_MAX_S))
        if not relays or now < due_at:
            return None
        self._relayed_at, self._relay_turn = now, self._relay_turn + 1
        return relays[self._relay_turn % len(relays)]

    def _due(self, now: float, pause_s: float) -> list[str]:
        if now < max(self._since, self._dialled_at + pause_s):
            return []
        self._dialled_at, self._is_needed, self._has_new_address = now, False, False
        known = (self.address, self._given, *self._hints, *self._reported.values())
        return [each for each in dict.fromkeys(known) if each]

    def _pause_s(self, now: float, most_s: float) -> float:
        return min(most_s, max(_PAUSE_MIN_S, _PAUSE_SHARE * (now - self._pauses_since)))
