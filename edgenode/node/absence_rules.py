"""When a camera counts as unwatched, and when a peer says so. Nothing here has a clock or does any I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from edgenode import limits

# A node that was itself frozen counts no more than this of the time that it missed.
_STEP_MAX_S = 3.0


def is_out_of_reach(node: str, unreached: Mapping[str, Collection[str]], liars: int) -> bool:
    """`unreached` has, for this node and each peer in reach, those that it cannot reach.

    One broken link is no dead node, and a liar can neither hide a death nor make one up.
    """
    reaching = [node not in theirs for name, theirs in unreached.items() if name != node]
    return 2 * sum(reaching) < len(reaching) and sum(reaching) <= liars


@dataclass
class AbsenceTimer:
    """How long one camera has been unwatched, or back. Spells add up, so that a flapping link is told of, once."""

    _absent_s: float = 0.0
    _back_s: float = 0.0
    _is_reported: bool = False

    def update(self, is_absent: bool | None, is_reported: bool, step_s: float) -> None:
        """`is_absent` is None where this node cannot tell. `is_reported` says that some node's report is open."""
        step_s = min(step_s, _STEP_MAX_S)
        if is_reported != self._is_reported:
            # Two nodes that see it differently would otherwise undo each other's word every second.
            self._is_reported, self._back_s = is_reported, 0.0
            if is_absent and not is_reported:
                self._absent_s = -limits.ABSENCE_DISPUTE_S
        self._back_s = self._back_s + step_s if is_absent is False else 0.0
        if is_absent:
            self._absent_s += step_s
        elif self._back_s >= limits.RETURN_MIN_S:
            self._absent_s = 0.0

    def should_report(self, rank: int) -> bool:
        """`rank` counts the peers that would report before this one."""
        return not self._back_s and self._absent_s >= limits.ABSENCE_ALERT_AFTER_S + _delay_s(rank)

    def should_end(self, rank: int, earlier_absences: int) -> bool:
        wait_s = min(limits.RETURN_MIN_S * 3.0 ** min(earlier_absences, 10), limits.RETURN_MAX_S)
        return self._back_s >= wait_s + _delay_s(rank)


def _delay_s(rank: int) -> float:
    return limits.ABSENCE_STEP_S * min(rank, limits.ABSENCE_STEPS_MAX)
