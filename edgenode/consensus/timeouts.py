"""The length of every timer: its value on a quick network, and so many round trips of the measured links."""

from collections.abc import Iterable

from edgenode import limits


class Timeouts:
    """How long to wait, in milliseconds.

    The multiples allow for links between other voters that take twice as long as this node's, as relayed ones do.
    """

    def __init__(self) -> None:
        self.round_trip_ms = 0

    def follow(self, round_trips_ms: Iterable[int], quorum: int) -> None:
        """Takes the slowest link that a quorum needs. Liars can only slow their own, which the others outnumber."""
        needed = sorted(round_trips_ms)[: max(1, quorum - 1)]
        self.round_trip_ms = min(max(needed, default=0), limits.ROUND_TRIP_MAX_MS)

    def resend(self, repeats: int = 0) -> int:
        """It doubles with each repeat, up to a maximum."""
        first = limits.RESEND_MS + 3 * self.round_trip_ms
        return min(first << min(repeats, 16), self.resend_max)

    @property
    def resend_max(self) -> int:
        return limits.RESEND_MAX_MS + 6 * self.round_trip_ms

    @property
    def heartbeat_max(self) -> int:
        return limits.HEARTBEAT_MAX_MS + 24 * self.round_trip_ms

    def vote_window(self, extra_ms: int) -> int:
        window = limits.VOTE_WINDOW_MS + 2 * self.round_trip_ms + extra_ms
        return min(window, limits.VOTE_WINDOW_MAX_MS + 4 * self.round_trip_ms)

    @property
    def prepare_window(self) -> int:
        return limits.PREPARE_WINDOW_MS + 2 * self.round_trip_ms

    @property
    def absent_voter(self) -> int:
        return limits.ABSENT_VOTER_SKIPPED_MS + 20 * self.round_trip_ms

    def first_view(self, learned_ms: int) -> int:
        return learned_ms + 6 * self.round_trip_ms

    @property
    def lost_leader(self) -> int:
        return limits.LOST_LEADER_TIMEOUT_MS + self.round_trip_ms

    @property
    def censorship(self) -> int:
        return limits.CENSORSHIP_MS + 12 * self.round_trip_ms

    @property
    def promotion(self) -> int:
        return limits.PROMOTION_WAIT_MS + 10 * self.round_trip_ms

    @property
    def fetch_grace(self) -> int:
        return limits.FETCH_GRACE_MS + 2 * self.round_trip_ms

    @property
    def fetch(self) -> int:
        return limits.FETCH_TIMEOUT_MS + 8 * self.round_trip_ms

    @property
    def fetch_turn(self) -> int:
        return limits.FETCH_TURN_MAX_MS + 40 * self.round_trip_ms

    @property
    def snapshot(self) -> int:
        return limits.SNAPSHOT_TIMEOUT_MS + 200 * self.round_trip_ms
