"""Who is there, and how long to wait for them. Only progress depends on this; safety never does."""

from collections.abc import Iterable
from typing import NamedTuple

from edgenode import limits
from edgenode.consensus.committee import Statement
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.signer import Signer
from edgenode.wire import consensus_pb2 as wire


class Moment(NamedTuple):
    """A time, and the height that was being decided then."""

    now: int
    height: int


class Pacemaker:
    """Says when to give up on a leader."""

    def __init__(self) -> None:
        self._first_timeout_ms = limits.VIEW_TIMEOUT_MS
        self._place = (0, 0)
        self._started_at: int | None = None
        self._was_late = False
        self._first_leader, self._leading_since = "", Moment(0, 0)
        self._entered = Moment(0, 0)

    def enter(self, now: int, height: int, view: int) -> None:
        if (height, view) == self._place:
            return
        if height != self._place[0]:
            took_ms = 0 if self._started_at is None else now - self._started_at
            # A cluster that is slow under the next leader too learns to wait longer, and forgets once it is quick.
            if self._was_late and 2 * took_ms > self._first_timeout_ms:
                self._first_timeout_ms = min(2 * self._first_timeout_ms, limits.FIRST_VIEW_TIMEOUT_MAX_MS)
            elif not self._was_late and 4 * took_ms < self._first_timeout_ms:
                self._first_timeout_ms = max(7 * self._first_timeout_ms // 8, limits.VIEW_TIMEOUT_MS)
            self._was_late = False
        self._place, self._started_at, self._entered = (height, view), None, Moment(now, height)

    def pause(self) -> None:
        self._started_at = None

    def deadline(self, now: int, leader_is_lost: bool) -> int:
        """When the view ends. The timer starts at the first call since it was paused."""
        if self._started_at is None:
            self._started_at = now
        if leader_is_lost:
            return self._started_at + limits.LOST_LEADER_TIMEOUT_MS
        view = self._place[1]
        deadline = self._started_at + min(self._first_timeout_ms << min(view, 16), limits.VIEW_TIMEOUT_MAX_MS)
        self._was_late |= now >= deadline
        return deadline

    def is_censoring(self, first_leader: str, start: Moment, oldest_waiting: Moment | None) -> bool:
        """Call at the start of each height. Whether its first leader has kept passing over a request.

        Only a change of the first leader restarts this clock. A view change does not, since the next view may have to
        repeat the censor's block, which hands it the lead again.
        """
        if first_leader != self._first_leader:
            # One that has just won a later view has led since that view began.
            has_won = self._place[0] == start.height - 1 and self._place[1] > 0
            self._first_leader, self._leading_since = first_leader, self._entered if has_won else start
        if oldest_waiting is None:
            return False
        since = max(oldest_waiting, self._leading_since)
        return (
            start.now - since.now >= limits.CENSORSHIP_MS
            and start.height - since.height >= limits.CENSORSHIP_BLOCKS
        )


class ResendTimer:
    """When to send something again: soon at first, and then ever more rarely."""

    __slots__ = ("_due_at", "_gap_ms")

    def __init__(self, now: int) -> None:
        self._due_at, self._gap_ms = now + limits.RESEND_MS, limits.RESEND_MS

    def is_due(self, now: int) -> bool:
        if now < self._due_at:
            return False
        self._gap_ms = min(2 * self._gap_ms, limits.RESEND_MAX_MS)
        self._due_at = now + self._gap_ms
        return True


class AbsentVoters:
    """Those that were lately waited for in vain. A hung voter then delays one request in a while, and not every one."""

    def __init__(self) -> None:
        self._skipped_until: dict[int, int] = {}

    def awaited(self, now: int, expected: Iterable[int]) -> set[int]:
        return {voter for voter in expected if self._skipped_until.get(voter, 0) <= now}

    def note_absent(self, now: int, voters: Iterable[int]) -> None:
        self._skipped_until.update(dict.fromkeys(voters, now + limits.ABSENT_VOTER_SKIPPED_MS))

    def note_present(self, voters: Iterable[int]) -> None:
        for voter in voters:
            self._skipped_until.pop(voter, None)


class VoterPresence:
    """Which peers are reachable and voting, by their links and heartbeats."""

    def __init__(self, signer: Signer, buffer: EffectBuffer) -> None:
        # A dictionary for its order, which a set of strings does not keep from one run to the next.
        self.reachable: dict[str, None] = {}
        self._not_voting: set[str] = set()
        self._voting_peers: set[int] = set()
        # The latest epoch that each peer has said it is in.
        self._epochs: dict[str, int] = {}
        self._signer, self._buffer = signer, buffer

    @property
    def expected_voters(self) -> set[int]:
        """Those that are reachable and sign, this node included."""
        voter = self._signer.voter
        return self._voting_peers if voter is None else self._voting_peers | {voter}

    @property
    def has_epoch_spread(self) -> bool:
        """Whether an honest voter of this epoch is known to be in it, and so can tell the rest."""
        committee = self._signer.committee
        arrived = sum(self._epochs.get(name, -1) >= committee.membership.epoch for name in committee.names)
        return arrived > committee.liars

    def set_reachable(self, peer: str, reachable: bool) -> None:
        if reachable:
            self.reachable[peer] = None
        else:
            self.reachable.pop(peer, None)
        self._count_voting()

    def begin_epoch(self) -> None:
        self._not_voting.clear()
        self._count_voting()

    def send_heartbeat(self, peer: str, height: int) -> None:
        heard = self._signer.last_heard.get(peer)
        heartbeat = wire.Heartbeat(
            epoch=self._signer.committee.membership.epoch,
            height=height,
            voting=self._signer.voter is not None,
            last_heard=heard.write() if heard else None,
        )
        # A removed voter leaves on this word, so the epoch that it names must be on disk.
        self._buffer.send_after_store([peer], wire.ConsensusMessage(heartbeat=heartbeat))

    def on_heartbeat(self, peer: str, heartbeat: wire.Heartbeat) -> None:
        committee = self._signer.committee
        self._epochs[peer] = heartbeat.epoch
        if heartbeat.voting:
            self._not_voting.discard(peer)
        elif peer in committee.index:
            self._not_voting.add(peer)
        self._count_voting()
        if heartbeat.HasField("last_heard") and heartbeat.epoch == committee.membership.epoch:
            self._signer.check_own(Statement.read(heartbeat.last_heard))

    def _count_voting(self) -> None:
        index = self._signer.committee.index
        self._voting_peers = {index[name] for name in self.reachable.keys() & index.keys() - self._not_voting}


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
