"""Which peers are there and voting, and the heartbeats that tell them where this replica stands."""

from edgenode.consensus.committee import Statement
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.signer import Signer
from edgenode.limits import IDLE_HEARTBEAT_MS, RESEND_MAX_MS, RESEND_MS
from edgenode.wire import consensus_pb2 as wire


class VoterPresence:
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
        self._gap_ms = RESEND_MS

    def hurry(self, now: int) -> None:
        self.due_at = self._latest_at = now
        self._gap_ms = RESEND_MS

    def progressed(self, now: int) -> None:
        """Statements tell the voters all they need, but a node that is not yet a voter gets none."""
        self.due_at, self._gap_ms = min(now + RESEND_MS, self._latest_at), RESEND_MS

    def is_due(self, now: int, is_busy: bool) -> bool:
        if is_busy:
            self.due_at = min(self.due_at, self._latest_at)
        if now < self.due_at:
            return False
        self._gap_ms = (
            min(2 * self._gap_ms, RESEND_MAX_MS) if is_busy else min(4 * self._gap_ms, IDLE_HEARTBEAT_MS)
        )
        self.due_at, self._latest_at = now + self._gap_ms, now + RESEND_MAX_MS
        return True
