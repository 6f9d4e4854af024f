"""How long a camera that uploads photos usually pauses, and so when its silence is a fault."""

from collections.abc import Iterable, Sequence

from edgenode import limits


class PhotoPace:
    """Learns a camera's pauses from the times at which its photos arrive. It has no clock of its own.

    It goes by the longest pause that keeps recurring, so that nights and quiet spells count and an outage does not.
    """

    def __init__(self, interval_s: float | None, pauses: Iterable[Sequence[float]] = ()) -> None:
        self._interval_s = interval_s
        # The end and the length of each pause that is, or may yet become, one of the longest. Oldest first.
        self.pauses = [(ended_s, length_s) for ended_s, length_s in pauses]
        self.last_photo_s: float | None = None

    @property
    def limit_s(self) -> float:
        """The silence that is a fault."""
        recurring = sorted((length_s for _, length_s in self.pauses), reverse=True)[
            limits.PAUSE_REPEATS - 1 :
        ]
        if not (recurring or self._interval_s):
            return limits.SILENCE_UNKNOWN_S
        usual_s = max([self._interval_s or 0.0, *recurring])
        return max(limits.SILENCE_MIN_S, limits.SILENCE_PAUSES * usual_s)

    def add_photo(self, time_s: float) -> None:
        last_s = self.last_photo_s
        if last_s is None or time_s > last_s:
            self.last_photo_s = time_s
            if last_s is not None:
                self._add_pause(time_s, time_s - last_s)

    def is_overdue(self, now_s: float, watched_since_s: float) -> bool:
        """A camera gets time to upload after the watcher starts, since the folder's device may have been off."""
        limit_s = self.limit_s
        silent_s = now_s - (watched_since_s if self.last_photo_s is None else self.last_photo_s)
        return silent_s >= limit_s and now_s - watched_since_s >= min(limit_s, limits.SILENCE_GRACE_MAX_S)

    def _add_pause(self, now_s: float, newest_s: float) -> None:
        kept = [(now_s, newest_s)]
        for ended_s, length_s in reversed(self.pauses):
            # A long pause is remembered for longer, or that of every weekend would never be seen to recur.
            memory_s = max(limits.PAUSE_MEMORY_S, limits.PAUSE_MEMORY_LENGTHS * length_s)
            longer_since = sum(other_s >= length_s for _, other_s in kept)
            if abs(now_s - ended_s) < memory_s and longer_since < limits.PAUSE_REPEATS:
                kept.append((ended_s, length_s))
        if len(kept) > limits.PAUSES_MAX:
            kept.remove(min(kept, key=lambda pause: pause[1]))
        self.pauses = kept[::-1]
