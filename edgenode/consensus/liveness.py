"""Who is there, and how long to wait for them. Only progress depends on this; safety never does."""

from collections.abc import Iterable
from typing import NamedTuple

from edgenode import limits
from edgenode.consensus.committee import Statement, quorum_size
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.signer import Signer
from edgenode.consensus.timeouts import Timeouts
from edgenode.membership import Membership
from edgenode.wire import consensus_pb2 as wire


class Moment(NamedTuple):
    """A time, and the height that was being decided then."""

    now: int
    height: int


class Pacemaker:
    """Says when to give up on a leader."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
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
            allowed_ms = self._timeouts.first_view(self._first_timeout_ms)
            # A cluster that is slow under the next leader too learns to wait longer, and forgets once it is quick.
            if self._was_late and 2 * took_ms > allowed_ms:
                self._first_timeout_ms = min(2 * self._first_timeout_ms, limits.FIRST_VIEW_TIMEOUT_MAX_MS)
            elif not self._was_late and 4 * took_ms < allowed_ms:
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
            return self._started_at + self._timeouts.lost_leader
        view, first_ms = self._place[1], self._timeouts.first_view(self._first_timeout_ms)
        deadline = self._started_at + min(first_ms << min(view, 16), limits.VIEW_TIMEOUT_MAX_MS)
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
            start.now - since.now >= self._timeouts.censorship
            and start.height - since.height >= limits.CENSORSHIP_BLOCKS
        )


class ResendTimer:
    """When to send something again: soon at first, and then ever more rarely."""

    __slots__ = ("_repeats", "_sent_at", "_timeouts")

    def __init__(self, now: int, timeouts: Timeouts) -> None:
        self._sent_at, self._repeats, self._timeouts = now, 0, timeouts

    @property
    def due_at(self) -> int:
        return self._sent_at + self._timeouts.resend(self._repeats)

    def is_due(self, now: int) -> bool:
        if now < self.due_at:
            return False
        self._sent_at, self._repeats = now, self._repeats + 1
        return True


class AbsentVoters:
    """Those that were lately waited for in vain. A hung voter then delays one request in a while, and not every one."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._skipped_until: dict[int, int] = {}

    def awaited(self, now: int, expected: Iterable[int]) -> set[int]:
        return {voter for voter in expected if self._skipped_until.get(voter, 0) <= now}

    def note_absent(self, now: int, voters: Iterable[int]) -> None:
        self._skipped_until.update(dict.fromkeys(voters, now + self._timeouts.absent_voter))

    def note_present(self, voters: Iterable[int]) -> None:
        for voter in voters:
            self._skipped_until.pop(voter, None)


class VoterPresence:
    """Which peers are reachable and voting, and how far away, by their links and heartbeats."""

    def __init__(self, signer: Signer, buffer: EffectBuffer, timeouts: Timeouts, known: Membership) -> None:
        # A dictionary for its order, which a set of strings does not keep from one run to the next.
        self.reachable: dict[str, None] = {}
        self._not_voting: set[str] = set()
        self._voting_peers: set[int] = set()
        # The latest epoch that each peer has said it is in.
        self._epochs: dict[str, int] = {}
        # On each present link: the height that the peer last named, and what it was last told.
        self._heard: dict[str, int] = {}
        self._told: dict[str, tuple[int, bool]] = {}
        self._round_trips_ms: dict[str, int] = {}
        self._signer, self._buffer, self._timeouts, self._known = signer, buffer, timeouts, known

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

    def count_level_voters(self, height: int) -> int:
        """How many working voters have said that they are in this epoch, and not beyond this height."""
        committee = self._signer.committee
        return sum(
            self._heard.get(name, height + 1) <= height and self._epochs[name] == committee.membership.epoch
            for name in map(committee.names.__getitem__, self._voting_peers)
        )

    def set_reachable(self, peer: str, reachable: bool) -> None:
        if reachable:
            self.reachable[peer] = None
        else:
            self.reachable.pop(peer, None)
        self._heard.pop(peer, None)
        self._told.pop(peer, None)
        self._count_voting()

    def set_round_trip(self, peer: str, milliseconds: int) -> None:
        self._round_trips_ms[peer] = milliseconds
        self._count_voting()

    def begin_epoch(self) -> None:
        self._not_voting.clear()
        self._heard.clear()
        self._count_voting()

    def exchange_heartbeats(self, peers: Iterable[str], height: int) -> None:
        """With those that have not both heard and named this height, which implies the epoch."""
        for peer in peers:
            is_told = self._told.get(peer) == (height, self._signer.voter is not None)
            if not is_told:
                self.send_heartbeat(peer, height, wants_reply=peer not in self._heard)
            elif self._heard.get(peer) != height:
                self.send_heartbeat(peer, height, wants_reply=True)

    def send_heartbeat(self, peer: str, height: int, *, wants_reply: bool = False) -> None:
        heard = self._signer.last_heard.get(peer)
        heartbeat = wire.Heartbeat(
            epoch=self._signer.committee.membership.epoch,
            height=height,
            voting=self._signer.voter is not None,
            last_heard=heard.write() if heard else None,
            wants_reply=wants_reply,
        )
        self._told[peer] = height, heartbeat.voting
        # A removed voter leaves on this word, so the epoch that it names must be on disk.
        self._buffer.send_after_store([peer], wire.ConsensusMessage(heartbeat=heartbeat))

    def on_heartbeat(self, peer: str, heartbeat: wire.Heartbeat) -> None:
        committee = self._signer.committee
        self._epochs[peer], self._heard[peer] = heartbeat.epoch, heartbeat.height
        if heartbeat.voting:
            self._not_voting.discard(peer)
        elif peer in committee.index:
            self._not_voting.add(peer)
        self._count_voting()
        if heartbeat.HasField("last_heard") and heartbeat.epoch == committee.membership.epoch:
            self._signer.check_own(Statement.read(heartbeat.last_heard))

    def _count_voting(self) -> None:
        committee = self._signer.committee
        working = self.reachable.keys() - self._not_voting
        self._voting_peers = {committee.index[name] for name in working & committee.index.keys()}
        # A newcomer starts in an ended epoch, all of whose voters may lie.
        voters = max(committee.membership, self._known, key=lambda each: each.epoch).voters
        linked = [each.name for each in voters if each.name in working]
        self._timeouts.follow(
            (self._round_trips_ms.get(name, 0) for name in linked), quorum_size(len(voters))
        )


class HeartbeatTimer:
    """When to exchange heartbeats: soon after progress stops, and ever more rarely from then on."""

    def __init__(self, timeouts: Timeouts) -> None:
        self.due_at = 0
        self._latest_at = 0
        self._gap_ms, self._timeouts = 0, timeouts

    def send_now(self, now: int) -> None:
        self.due_at = self._latest_at = now
        self._gap_ms = 0

    def progressed(self, now: int) -> None:
        """Statements tell the voters all they need, but a node that is not yet a voter gets none."""
        self.due_at, self._gap_ms = min(now + self._timeouts.resend(), self._latest_at), 0

    def is_due(self, now: int) -> bool:
        if now < self.due_at:
            return False
        timeouts = self._timeouts
        self._gap_ms = min(4 * max(self._gap_ms, timeouts.resend()), timeouts.heartbeat_max)
        self.due_at, self._latest_at = now + self._gap_ms, now + timeouts.resend_max
        return True
