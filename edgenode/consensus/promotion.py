"""When a node that has joined asks to become a voter."""

from edgenode import limits
from edgenode.consensus.committee import quorum_size
from edgenode.consensus.replica import Replica


def promotion_obstacle(replica: Replica) -> str:
    """Why a joiner could cost the quorum if it were counted now, as a clause. Empty if it is ready."""
    chain, committee = replica.chain, replica.chain.committee
    if replica.signer.refusal:
        return replica.signer.refusal
    if replica.is_outsider:
        return "it has not caught up" if replica.peers.reachable else "it has no link to a voter"
    # The old quorum orders the promotion, and the new one must be there afterwards.
    needed = max(committee.quorum, quorum_size(committee.size + 1) - 1)
    if (present := len(replica.peers.expected_voters)) < needed:
        return f"it reaches {present} of the {needed} working voters that it needs"
    return "it has not caught up" if replica.peers.count_level_voters(chain.height) < needed else ""


class PromotionTimer:
    """Says when to ask: at once in each epoch, and ever more rarely while the voters do not order it."""

    def __init__(self) -> None:
        self._epoch = self._due_at = self._gap_ms = 0

    def is_due(self, now: int, replica: Replica) -> bool:
        membership = replica.chain.committee.membership
        if replica.signer.identity.name not in membership.joining:
            return False
        if membership.epoch != self._epoch:
            self._epoch, self._due_at, self._gap_ms = membership.epoch, now, limits.PENDING_LIFETIME_MS
        if now < self._due_at or promotion_obstacle(replica):
            return False
        self._gap_ms = min(2 * self._gap_ms, limits.PROMOTION_RETRY_MAX_MS)
        self._due_at = now + self._gap_ms
        return True
