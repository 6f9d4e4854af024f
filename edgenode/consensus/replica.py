"""One node's part in consensus. Give it events, then call `step` and carry out the effects.

`now` is a monotonic time in milliseconds.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from edgenode import limits
from edgenode.consensus.agreement import Agreement, last_position
from edgenode.consensus.blocks import Header, digest_of
from edgenode.consensus.catchup import EarlyMessages, Fetcher, read_snapshot
from edgenode.consensus.chain import Candidate, Chain, ProtocolParameters
from edgenode.consensus.collector import VoteCollector
from edgenode.consensus.committee import COMMIT, Committee, Rejected, Statement
from edgenode.consensus.effects import EffectBuffer, Effects, Installed, RoundState
from edgenode.consensus.liveness import (
    AbsentVoters,
    HeartbeatTimer,
    Moment,
    Pacemaker,
    ResendTimer,
    VoterPresence,
)
from edgenode.consensus.pool import PendingChanges, Pool
from edgenode.consensus.requests import KEY_BYTES
from edgenode.consensus.signer import Signer, SigningIdentity
from edgenode.consensus.timeouts import Timeouts
from edgenode.consensus.vote_queue import UnscoredImage, VoteQueue
from edgenode.consensus.votes import SealedGroup
from edgenode.membership import Membership
from edgenode.wire import consensus_pb2 as wire


@dataclass(frozen=True)
class SavedState:
    """What a ledger gives back at a restart."""

    snapshot: wire.StateSnapshot | None = None
    round: RoundState | None = None
    # Why this node must not sign, if it must not.
    refusal: str | None = None


class Replica:
    """One node's state machine for consensus. It does no I/O, so the daemon and the simulator run the same code."""

    def __init__(
        self,
        founding: Membership,
        identity: SigningIdentity,
        saved: SavedState,
        parameters: ProtocolParameters,
        known: Membership | None = None,
    ) -> None:
        """`known` is the latest list that the node has from elsewhere, such as the one that it joined with.

        Raises Rejected or DecodeError if what was saved does not hold together.
        """
        self._buffer, self._known = EffectBuffer(), known or founding
        self.timeouts = timeouts = Timeouts()
        self.chain = (
            Chain.restore(founding, parameters, saved.snapshot)
            if saved.snapshot
            else Chain(founding, parameters)
        )
        self.signer = Signer(identity, last_position(saved.round), saved.refusal, self._buffer)
        self.signer.enter_epoch(self.chain.committee)
        self.queue = VoteQueue(self.chain, self.signer, self._buffer)
        self.collector = VoteCollector(self.chain, self.signer, self.queue, self._buffer, timeouts)
        self.pool = Pool(self.chain, self.signer, self._buffer, timeouts)
        self.agreement = Agreement(self.chain, self.signer, self._buffer)
        self.rejections: Counter[str] = Counter()
        self.peers = VoterPresence(self.signer, self._buffer, timeouts, self._known)
        # When `step` must next be called, if no event comes first.
        self.wake_at = 0
        self._changes = PendingChanges(self.signer, self._buffer, timeouts)
        self._pacemaker = Pacemaker(timeouts)
        self._absent = AbsentVoters(timeouts)
        # When the leader stops waiting for the last prepares.
        self._commit_at: int | None = None
        self._fetcher = Fetcher(timeouts)
        self._early = EarlyMessages()
        self._released: list[tuple[str, bytes]] = []
        self._sweep_at: int | None = None
        self._followed: tuple[Agreement, int, bool] | None = None
        self._heartbeats, self._place = HeartbeatTimer(timeouts), (0, 0, False)
        # It runs while work waits, from the last sign of progress.
        self._stall: ResendTimer | None = None
        if saved.round and saved.round.height > self.chain.height:
            raise Rejected("malformed round")
        if saved.round and saved.round.height == self.chain.height:
            self.agreement.restore(saved.round)

    def submit_change(self, now: int, signed: bytes, expires_at: int) -> None:
        self._changes.add(now, self.chain, signed, expires_at, is_own=True)

    def scored(
        self, now: int, taken: list[UnscoredImage], model_digest: bytes, predictions: list[bytes | None]
    ) -> None:
        """What the model made of images from `queue.take`. None refuses an image, and an empty prediction abstains."""
        for job in self.queue.finish(now, taken, model_digest, predictions):
            self.collector.on_scored(now, job, model_digest)

    def set_reachable(self, peer: str, reachable: bool) -> None:
        if peer == self.signer.identity.name:
            return
        self.peers.set_reachable(peer, reachable)
        if reachable:
            self._fetcher.forget_query(peer)
            self.peers.exchange_heartbeats([peer], self.chain.height)
            if peer in self.chain.committee.index:
                self.agreement.resend([peer])
                self.collector.resend_to(peer)
                self.pool.resend_to(peer)

    def receive(self, now: int, peer: str, message: bytes) -> None:
        """`peer` is the authenticated sender. A bad message is counted, and changes nothing else."""
        try:
            self._dispatch(now, peer, message)
        except DecodeError:
            self.rejections["malformed"] += 1
        except Rejected as reason:
            self.rejections[str(reason)] += 1
        self._decide_if_committed(now)

    def step(self, now: int) -> Effects:
        while True:
            while self._released:
                self.receive(now, *self._released.pop(0))
            if (place := (self.agreement, self.agreement.view, self._is_leader_lost())) != self._followed:
                self._followed = place
                self.pool.follow(self._leaders())
            self._pool_own(now, self.collector.seal(now, self.peers.expected_voters))
            if self._sweep_at is not None and now >= self._sweep_at:
                self._sweep_at = None
                accepted = self.agreement.accepted
                self._pool_own(now, self.collector.sweep(now, self.peers.reachable))
                self.pool.sweep(now, accepted.sealed if accepted else ())
                self._changes.sweep(now, self._leaders(), bool(accepted and accepted.following))
            self._propose()
            self._wait_for_stragglers(now)
            if self._decide_if_committed(now):
                continue
            deadline = self._view_deadline(now)
            if deadline is None or now < deadline:
                break
            self.agreement.change_view(self.agreement.view + 1)
        self._send_repeats(now)
        if peer := self._fetcher.whom_to_ask(now):
            epoch, height = self.chain.committee.membership.epoch, self.chain.height
            query = wire.BlockQuery(epoch=epoch, height=height, snapshot=self.is_outsider)
            self._buffer.send([peer], wire.ConsensusMessage(fetch=query))
        if self._sweep_at is None and (self.collector.groups or self.pool.waiting or self._changes.oldest):
            self._sweep_at = now + limits.SWEEP_MS
        timers = (
            deadline,
            self._heartbeats.due_at,
            self._stall.due_at if self._stall else None,
            self._sweep_at,
            self._fetcher.fetch_at,
            self.collector.seal_at,
            self._commit_at,
        )
        self.wake_at = min([timer for timer in timers if timer is not None])
        return self._buffer.take()

    @property
    def is_outsider(self) -> bool:
        """Whether its epoch is one that has ended and that it had no vote in, as a newcomer's first are.

        Whoever holds such an epoch's keys can sign any history for it. So the node takes no block of it, and
        waits for a snapshot that leads through the list that it knows.
        """
        return self.chain.committee.membership.epoch < self._known.epoch and self.signer.voter is None

    def _dispatch(self, now: int, peer: str, content: bytes) -> None:
        message = wire.ConsensusMessage.FromString(content)
        # Parts of a message are stored and passed on, so a liar must not be able to pad them.
        message.DiscardUnknownFields()
        kind = message.WhichOneof("kind")
        if peer == self.signer.identity.name:
            raise Rejected("own name")
        if kind != "requests" and len(content) > 2 * limits.BLOCK_MAX_BYTES:
            raise Rejected("oversized")
        match kind:
            case "requests":
                self._require_voter(peer)
                self.queue.on_requests(now, peer, message.requests)
            case "vote":
                self.collector.on_vote(now, self._require_voter(peer), message.vote)
            case "sealed":
                self._on_sealed(now, peer, SealedGroup.read(message.sealed), content)
            case "proposal":
                if self._is_current(now, peer, message.proposal.height, content):
                    self.agreement.on_proposal(self._require_voter(peer), message.proposal)
            case "statement":
                if statement := self._current(now, peer, message.statement, content):
                    self.agreement.on_statement(statement)
            case "relay":
                if self._is_current(now, peer, message.relay.height, content):
                    self.agreement.on_relay(message.relay)
            case "view_change":
                if statement := self._current(now, peer, message.view_change.statement, content):
                    self.agreement.on_view_change(statement, message.view_change)
            case "reminder" if len(message.reminder.group_digest) == len(self.chain.head):
                self._require_voter(peer)
                self.queue.on_reminder(now, peer, message.reminder)
            case "unknown":
                self.collector.on_unknown(peer, message.unknown)
            case "change":
                if self.is_outsider or peer not in self.chain.committee.membership.joining:
                    self._require_voter(peer)
                self._changes.add(
                    now, self.chain, message.change, now + limits.PENDING_LIFETIME_MS, is_own=False
                )
            case "heartbeat":
                self._on_heartbeat(now, peer, message.heartbeat)
            case "fetch" | "backfill":
                self._buffer.effects.queries.append((peer, getattr(message, kind)))
            case "recall" if len(message.recall.key) == KEY_BYTES:
                self._buffer.effects.queries.append((peer, message.recall))
            case "recalled":
                self._buffer.effects.recalled.append(message.recalled)
            case "backfilled":
                self._buffer.effects.backfilled.append((peer, message.backfilled))
            case "blocks":
                self._on_blocks(now, peer, message.blocks)
            case "chunk":
                if whole := self._fetcher.on_chunk(now, peer, message.chunk):
                    self._install(now, read_snapshot(whole, self.chain.parameters.window_keys))
            case _:
                raise Rejected("malformed")

    def _require_voter(self, peer: str) -> int:
        if self.is_outsider:
            raise Rejected("old epoch")
        if peer not in self.chain.committee.index:
            raise Rejected("unknown voter")
        return self.chain.committee.index[peer]

    def _current(self, now: int, peer: str, sent: wire.Statement, content: bytes) -> Statement | None:
        """The statement, if it is about the height being decided."""
        if not self._is_current(now, peer, sent.height, content):
            return None
        if sent.voter != self.chain.committee.index[peer]:
            raise Rejected("another's statement")
        return Statement.read(sent)

    def _is_current(self, now: int, peer: str, height: int, content: bytes) -> bool:
        if height > self.chain.height:
            self._early.keep(peer, height, content)
            self._fetcher.note_ahead(now, peer, height)
        elif height == self.chain.height:
            self._require_voter(peer)
        elif height < self.chain.height - 1:
            # The previous height is not counted: some statements always come after their quorum.
            raise Rejected("old height")
        return height == self.chain.height

    def _on_sealed(self, now: int, peer: str, sealed: SealedGroup, content: bytes) -> None:
        if sealed.epoch > self.chain.committee.membership.epoch:
            self._early.keep(peer, sealed.height, content)
            self._fetcher.note_ahead(now, peer, sealed.height)
        else:
            self._require_voter(peer)
            self.pool.on_sealed(now, peer, sealed)

    def _on_heartbeat(self, now: int, peer: str, heartbeat: wire.Heartbeat) -> None:
        self.peers.on_heartbeat(peer, heartbeat)
        if heartbeat.height > self.chain.height:
            self._fetcher.note_ahead(now, peer, heartbeat.height)
        if heartbeat.height < self.chain.height or heartbeat.wants_reply:
            self.peers.send_heartbeat(peer, self.chain.height)

    def _on_blocks(self, now: int, peer: str, reply: wire.CertifiedBlocks) -> None:
        before = self.chain.height
        for each in reply.blocks:
            header = Header.decode(each.block.header)
            if header.height == self.chain.height:
                if self.is_outsider:
                    raise Rejected("old epoch")
                header.check_decidable_by(each.commits)
                # A quorum's commits vouch for the signatures on the votes.
                self.signer.check_quorum(
                    each.commits, COMMIT, self.chain.height, digest_of(each.block.header)
                )
                self._decide(now, self.chain.check(each.block), each.commits)
        self._fetcher.forget_query(peer)
        if before < self.chain.height < reply.height:
            self._fetcher.ask_for_more(now, peer, reply.height)

    def _install(self, now: int, snapshot: wire.StateSnapshot) -> None:
        old = self.chain
        chain = Chain.restore(old.committee.membership, old.parameters, snapshot)
        if chain.height <= old.height:
            return
        if self.is_outsider and self._known not in chain.followed:
            raise Rejected("old epoch")
        self.chain = self.queue.chain = self.collector.chain = self.pool.chain = chain
        self._buffer.write(Installed(chain.height - 1, snapshot))
        # Past a gap in the window, sealing a waiting request again could decide it twice.
        self.collector.abandon(None if chain.window.floor > old.height else chain.window.heights)
        self._begin_height(now, old.committee, (), ())
        self._heartbeats.send_now(now)

    def _pool_own(self, now: int, seals: Iterable[tuple[SealedGroup, int]]) -> None:
        for sealed, expires_at in seals:
            self.pool.add_own(now, sealed, expires_at)

    def _propose(self) -> None:
        agreement, change = self.agreement, self._changes.oldest
        if not agreement.may_propose:
            return
        if inherited := agreement.inherited():
            agreement.propose(inherited.candidate, inherited.prepares)
        elif change or self.pool.waiting:
            agreement.propose(self.chain.build(agreement.leader, self.pool.fill_block(len(change)), change))

    def _wait_for_stragglers(self, now: int) -> None:
        """The last prepares save a phase and a flush, so a leader gives them a moment if it expects them all."""
        stragglers, commit_at = (
            self.agreement.stragglers,
            self._commit_at or now + self.timeouts.prepare_window,
        )
        self._commit_at = None
        if not stragglers:
            return
        if now >= commit_at:
            self._absent.note_absent(now, stragglers)
        if stragglers <= self._absent.awaited(now, self.peers.expected_voters):
            self._commit_at = commit_at
        else:
            self.agreement.stop_waiting()

    def _decide_if_committed(self, now: int) -> bool:
        if self.agreement.committed is None:
            return False
        commits, digest = self.agreement.committed
        candidate = self.agreement.candidate(digest)
        if candidate:
            self._decide(now, candidate, commits)
        elif self._fetcher.fetch_at is None:
            for voter in commits.voters:
                self._fetcher.note_ahead(now, self.chain.committee.names[voter], self.chain.height + 1)
        return candidate is not None

    def _decide(self, now: int, candidate: Candidate, commits: wire.Quorum) -> None:
        committee = self.chain.committee
        self._buffer.write(self.chain.apply(candidate, commits))
        if commits.unanimous:
            self._absent.note_present(commits.voters)
        self._begin_height(now, committee, candidate.keys, candidate.sealed)

    def _begin_height(
        self, now: int, previous: Committee, keys: Sequence[bytes], sealed: Sequence[SealedGroup]
    ) -> None:
        committee = self.chain.committee
        self.pool.begin_height(sealed)
        resealed = self.collector.begin_height(now, keys)
        if committee.membership.epoch != previous.membership.epoch:
            self.signer.enter_epoch(committee)
            self._changes.clear()
            self.peers.begin_epoch()
            classes_changed = committee.membership.classes != previous.membership.classes
            self.queue.begin_epoch(classes_changed)
            self.collector.begin_epoch(now, classes_changed)
            self._heartbeats.send_now(now)
        self._pool_own(now, resealed)
        self.signer.forget_statements()
        self.agreement, self._commit_at = Agreement(self.chain, self.signer, self._buffer), None
        leader, start = self.agreement.leader, Moment(now, self.chain.height)
        # Before any proposal is heard: once a voter has accepted the censor's next block, it may have to repeat it.
        is_censoring = self._pacemaker.is_censoring(committee.names[leader], start, self.pool.oldest)
        if is_censoring and self.signer.voter not in (None, leader):
            self.agreement.change_view(1)
        self._fetcher.advanced(now, self.chain.height)
        self._released += self._early.release(self.chain.height)

    def _leaders(self) -> Sequence[str]:
        """Who needs the sealed groups. View 0 counts too, since this node may have left it alone.

        If the leader is lost they all do, so that they replace it at once.
        """
        names = self.chain.committee.names
        if self._is_leader_lost():
            return self.signer.others
        leaders = dict.fromkeys((names[self.agreement.leader], names[self.chain.leader(0)]))
        return tuple(leader for leader in leaders if leader != self.signer.identity.name)

    def _is_leader_lost(self) -> bool:
        expected = self.peers.expected_voters
        return self.agreement.leader not in expected and len(expected) >= self.chain.committee.quorum

    def _has_work(self) -> bool:
        # A block that was only accepted in an earlier view may never be repeated, so waiting for it could be endless.
        agreement = self.agreement
        is_prepared = agreement.lock is not None and agreement.lock.prepares is not None
        return bool(agreement.accepted or is_prepared or self.pool.waiting or self._changes.oldest)

    def _view_deadline(self, now: int) -> int | None:
        agreement = self.agreement
        self._pacemaker.enter(now, agreement.height, agreement.view)
        if self.signer.voter is None or not self._has_work() or not agreement.has_gathered:
            self._pacemaker.pause()
            return None
        return self._pacemaker.deadline(now, self._is_leader_lost())

    def _send_repeats(self, now: int) -> None:
        """Send heartbeats when they are due, and repeat what may have been lost."""
        agreement = self.agreement
        place = (agreement.height, agreement.view, agreement.accepted is not None)
        if place != self._place:
            self._place, self._stall = place, None
            self._heartbeats.progressed(now)
        self._stall = (self._stall or ResendTimer(now, self.timeouts)) if self._has_work() else None
        if self._stall and self._stall.is_due(now):
            for peer in self.peers.reachable:
                self.peers.send_heartbeat(peer, self.chain.height)
            agreement.resend(self.signer.others)
        if self._heartbeats.is_due(now):
            self.peers.exchange_heartbeats(self.peers.reachable, self.chain.height)
