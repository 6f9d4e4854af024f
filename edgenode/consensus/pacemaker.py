"""When to give up on a leader. Only progress depends on this; safety never does."""

from edgenode.limits import (
    CENSORSHIP_TIMEOUTS,
    FIRST_VIEW_TIMEOUT_MAX_MS,
    LOST_LEADER_TIMEOUT_MS,
    VIEW_TIMEOUT_MAX_MS,
    VIEW_TIMEOUT_MS,
)


class Pacemaker:
    def __init__(self) -> None:
        self._first_timeout_ms = VIEW_TIMEOUT_MS
        self._place = (0, 0)
        self._started_at: int | None = None
        self._leader = -1
        self._leader_since = 0
        self._was_late = False

    def enter(self, now: int, height: int, view: int, leader: int) -> None:
        if leader != self._leader:
            self._leader, self._leader_since = leader, now
        if (height, view) == self._place:
            return
        # A cluster that is slow at every height learns to wait longer, and forgets once it is quick.
        if height != self._place[0]:
            if self._was_late:
                self._first_timeout_ms = min(2 * self._first_timeout_ms, FIRST_VIEW_TIMEOUT_MAX_MS)
            elif self._started_at is None or 4 * (now - self._started_at) < self._first_timeout_ms:
                self._first_timeout_ms = max(7 * self._first_timeout_ms // 8, VIEW_TIMEOUT_MS)
            self._was_late = False
        self._place, self._started_at = (height, view), None

    def pause(self) -> None:
        self._started_at = None

    def deadline(self, now: int, leader_is_lost: bool, oldest_ready_at: int | None) -> int:
        """When the view ends. The timer starts at the first call since it was paused."""
        if self._started_at is None:
            self._started_at = now
        if leader_is_lost:
            return self._started_at + LOST_LEADER_TIMEOUT_MS
        view = self._place[1]
        deadline = self._started_at + min(self._first_timeout_ms << min(view, 16), VIEW_TIMEOUT_MAX_MS)
        self._was_late |= now >= deadline
        if view or oldest_ready_at is None:
            return deadline
        # Deciding other requests does not excuse a leader for leaving one out.
        waiting_since = max(oldest_ready_at, self._leader_since)
        return min(deadline, waiting_since + CENSORSHIP_TIMEOUTS * self._first_timeout_ms)
