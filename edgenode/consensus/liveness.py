"""Who is there, and how long to wait for them. Only progress depends on this; safety never does."""

from edgenode import limits
from edgenode.consensus.committee import Statement
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.signer import Signer
from edgenode.wire import consensus_pb2 as wire


class Pacemaker:
    """Says when to give up on a view's leader."""

    def __init__(self) -> None:
        self._first_timeout_ms = limits.VIEW_TIMEOUT_MS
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
                self._first_timeout_ms = min(2 * self._first_timeout_ms, limits.FIRST_VIEW_TIMEOUT_MAX_MS)
            elif self._started_at is None or 4 * (now - self._started_at) < self._first_timeout_ms:
                self._first_timeout_ms = max(7 * self._first_timeout_ms // 8, limits.VIEW_TIMEOUT_MS)
            self._was_late = False
        self._place, self._started_at = (height, view), None

    def pause(self) -> None:
        self._started_at = None

    def deadline(self, now: int, leader_is_lost: bool, oldest_ready_at: int | None) -> int:
        """When the view ends. The timer starts at the first call since it was paused."""
        if self._started_at is None:
            self._started_at = now
        if leader_is_lost:
            return self._started_at + limits.LOST_LEADER_TIMEOUT_MS
        view = self._place[1]
        deadline = self._started_at + min(self._first_timeout_ms << min(view, 16), limits.VIEW_TIMEOUT_MAX_MS)
        self._was_late |= now >= deadline
        if view or oldest_ready_at is None:
            return deadline
        # Deciding other requests does not excuse a leader for leaving one out.
        waiting_since = max(oldest_ready_at, self._leader_since)
        return min(deadline, waiting_since + limits.CENSORSHIP_TIMEOUTS * self._first_timeout_ms)


class VoterPresence:
    """Which peers are reachable and voting, by their links and heartbeats."""

    def __init__(self, signer: Signer, buffer: EffectBuffer) -> None:
        # A dictionary for its order, which a set of strings does not keep from one run to the next.
        self.reachable: dict[str, None] = {}
        self.not_voting: set[str] = set()
        self._signer, self._buffer = signer, buffer

    def is_voting(self, peer: str) -> bool:
        return peer in self.reachable and peer not in self.not_voting

    @property
    def expected_voters(self) -> list[int]:
        """Those that are reachable and sign, this node included."""
        voters = [voter for voter, name in enumerate(self._signer.committee.names) if self.is_voting(name)]
        return voters if self._signer.voter is None else [*voters, self._signer.voter]

    def send_heartbeat(self, peer: str, height: int) -> None:
        heard = self._signer.last_heard.get(peer)
        heartbeat = wire.Heartbeat(
            epoch=self._signer.committee.membership.epoch,
            height=height,
            voting=self._signer.voter is not None,
            last_heard=heard.write() if heard else None,
        )
        self._buffer.send([peer], wire.ConsensusMessage(heartbeat=heartbeat))

    def on_heartbeat(self, peer: str, heartbeat: wire.Heartbeat) -> None:
        committee = self._signer.committee
        if heartbeat.voting:
            self.not_voting.discard(peer)
        elif peer in committee.index:
            self.not_voting.add(peer)
        if heartbeat.HasField("last_heard") and heartbeat.epoch == committee.membership.epoch:
            self._signer.check_own(Statement.read(heartbeat.last_heard))


class HeartbeatTimer:
    """When to send heartbeats and repeats: soon after progress stops, and ever more rarely from then on."""

    def __init__(self) -> None:
        self.due_at = 0
        self._latest_at = 0
        self._gap_ms = limits.RESEND_MS

    def send_now(self, now: int) -> None:
        self.due_at = self._latest_at = now
        self._gap_ms = limits.RESEND_MS

    def progressed(self, now: int) -> None:
        """Statements tell the voters all they need, but a node that is not yet a voter gets none."""
        self.due_at, self._gap_ms = min(now + limits.RESEND_MS, self._latest_at), limits.RESEND_MS

    def is_due(self, now: int, is_busy: bool) -> bool:
        if is_busy:
            self.due_at = min(self.due_at, self._latest_at)
        if now < self.due_at:
            return False
        self._gap_ms = (
            min(2 * self._gap_ms, limits.RESEND_MAX_MS)
            if is_busy
            else min(4 * self._gap_ms, limits.IDLE_HEARTBEAT_MS)
        )
        self.due_at, self._latest_at = now + self._gap_ms, now + limits.RESEND_MAX_MS
        return True
