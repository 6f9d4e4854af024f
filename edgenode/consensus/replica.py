"""One node's part in consensus. Give it events, then call `step` and carry out the effects.

`now` is a monotonic time in milliseconds.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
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
from edgenode.consensus.liveness import HeartbeatTimer, Pacemaker, VoterPresence
from edgenode.consensus.pool import PendingChanges, fill_block
from edgenode.consensus.signer import Signer, SigningIdentity
from edgenode.consensus.votes import KEY_BYTES, SignedBatch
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
    ) -> None:
        """Raises Rejected or DecodeError if what was saved does not hold together."""
        self._buffer = EffectBuffer()
        self.chain = (
            Chain.restore(founding, parameters, saved.snapshot)
            if saved.snapshot
            else Chain(founding, parameters)
        )
        self.signer = Signer(identity, last_position(saved.round), saved.refusal, self._buffer)
        self.signer.enter_epoch(self.chain.committee)
        self.collector = VoteCollector(self.chain, self.signer, self._buffer)
        self.agreement = Agreement(self.chain, self.signer, self._buffer)
        self.rejections: Counter[str] = Counter()
        self.peers = VoterPresence(self.signer, self._buffer)
        # When `step` must next be called, if no event comes first.
        self.wake_at = 0
        self._changes = PendingChanges(self._buffer)
        self._pacemaker = Pacemaker()
        self._fetcher = Fetcher()
        self._early = EarlyMessages()
        self._released: list[tuple[str, bytes]] = []
        self._sweep_at: int | None = None
        self._heartbeats, self._place = HeartbeatTimer(), (0, 0, False)
        if saved.round and saved.round.height > self.chain.height:
            raise Rejected("malformed round")
        if saved.round and saved.round.height == self.chain.height:
            self.agreement.restore(saved.round)

    def submit_change(self, now: int, signed: bytes, expires_at: int) -> None:
        self._changes.add(self.chain, signed, expires_at, is_own=True)
        self._heartbeats.send_now(now)

    def set_reachable(self, peer: str, reachable: bool) -> None:
        if not reachable:
            self.peers.reachable.pop(peer, None)
        elif peer != self.signer.identity.name:
            self.peers.reachable[peer] = None
            self._fetcher.forget_query(peer)
            self.peers.send_heartbeat(peer, self.chain.height)
            if peer in self.chain.committee.index:
                self.agreement.resend([peer])
                self.collector.resend_to(peer)

    def receive(self, now: int, peer: str, message: bytes) -> None:
        """`peer` is the authenticated sender. A bad message is counted, and changes nothing else."""
        with self.counting_rejections():
            self._dispatch(now, peer, message)
        self._decide_if_committed(now)

    @contextmanager
    def counting_rejections(self) -> Iterator[None]:
        try:
            yield
        except DecodeError:
            self.rejections["malformed"] += 1
        except Rejected as reason:
            self.rejections[str(reason)] += 1

    def step(self, now: int) -> Effects:
        while True:
            while self._released:
                self.receive(now, *self._released.pop(0))
            self.collector.follow(self._leaders())
            if self._sweep_at is not None and now >= self._sweep_at:
                self._sweep_at = None
                accepted = self.agreement.accepted
                self.collector.sweep(now, self.peers.reachable, set(accepted.keys) if accepted else ())
            self._propose(now)
            if self._decide_if_committed(now):
                continue
            deadline = self._view_deadline(now)
            if deadline is None or now < deadline:
                break
            self.agreement.change_view(self.agreement.view + 1)
        self._send_heartbeats(now)
        if peer := self._fetcher.whom_to_ask(now):
            query = wire.BlockQuery(epoch=self.chain.committee.membership.epoch, height=self.chain.height)
            self._buffer.send([peer], wire.ConsensusMessage(fetch=query))
        if self._sweep_at is None and self.collector.pool.entries:
            self._sweep_at = now + limits.SWEEP_MS
        timers = [deadline, self._heartbeats.due_at, self._sweep_at, self._fetcher.fetch_at]
        if (ready_at := self._oldest_ready_at()) is not None and self.agreement.may_propose:
            timers.append(ready_at + limits.VOTE_WINDOW_MS)
        self.wake_at = min(timer for timer in timers if timer is not None)
        return self._buffer.take()

    def _dispatch(self, now: int, peer: str, content: bytes) -> None:
        message = wire.ConsensusMessage.FromString(content)
        # Parts of a message are stored and passed on, so a liar must not be able to pad them.
        message.DiscardUnknownFields()
        kind = message.WhichOneof("kind")
        if peer == self.signer.identity.name:
            raise Rejected("own name")
        if kind != "requests" and kind != "votes" and len(content) > 2 * limits.BLOCK_MAX_BYTES:
            raise Rejected("oversized")
        match kind:
            case "statement":
                if statement := self._current(now, peer, message.statement, content):
                    self.agreement.on_statement(statement)
            case "proposal":
                if statement := self._current(now, peer, message.proposal.prepare, content):
                    self.agreement.on_proposal(statement, message.proposal)
            case "view_change":
                if statement := self._current(now, peer, message.view_change.statement, content):
                    self.agreement.on_view_change(statement, message.view_change)
            case "relay":
                if self._is_current(now, peer, message.relay.height, content):
                    self.agreement.on_relay(message.relay)
            case "votes":
                self._on_votes(now, peer, message.votes, content)
            case "requests":
                self._require_voter(peer)
                self.collector.on_requests(now, peer, message.requests)
            case "change":
                self._require_voter(peer)
                self._changes.add(self.chain, message.change, now + limits.PENDING_LIFETIME_MS, is_own=False)
            case "heartbeat":
                self._on_heartbeat(now, peer, message.heartbeat)
            case "fetch":
                self._buffer.effects.queries.append((peer, message.fetch))
            case "recall" if len(message.recall.key) == KEY_BYTES:
                self._buffer.effects.queries.append((peer, message.recall))
            case "recalled":
                self._buffer.effects.recalled.append(message.recalled)
            case "blocks":
                self._on_blocks(now, peer, message.blocks)
            case "chunk":
                if whole := self._fetcher.on_chunk(now, peer, message.chunk):
                    self._install(now, read_snapshot(whole, self.chain.parameters.window_keys))
            case _:
                raise Rejected("malformed")

    def _require_voter(self, peer: str) -> int:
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

    def _on_votes(self, now: int, peer: str, bundle: wire.VoteBundle, content: bytes) -> None:
        if len(bundle.batches) > limits.BLOCK_MAX_BATCHES:
            raise Rejected("oversized")
        batches = [SignedBatch.read(each) for each in bundle.batches]
        if batches and batches[0].epoch > self.chain.committee.membership.epoch:
            self._early.keep(peer, batches[0].height, content)
            self._fetcher.note_ahead(now, peer, batches[0].height)
        else:
            self._require_voter(peer)
            self.collector.on_votes(now, peer, batches)

    def _on_heartbeat(self, now: int, peer: str, heartbeat: wire.Heartbeat) -> None:
        self.peers.on_heartbeat(peer, heartbeat)
        if heartbeat.height > self.chain.height:
            self._fetcher.note_ahead(now, peer, heartbeat.height)
        elif heartbeat.height < self.chain.height:
            self.peers.send_heartbeat(peer, self.chain.height)

    def _on_blocks(self, now: int, peer: str, reply: wire.CertifiedBlocks) -> None:
        before = self.chain.height
        for each in reply.blocks:
            if Header.decode(each.block.header).height == self.chain.height:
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
        self.chain = self.collector.chain = chain
        self._buffer.write(Installed(chain.height - 1, snapshot))
        # Past a gap in the window, voting again on a waiting request could decide it twice.
        has_gap = chain.window.floor > old.height
        for entry in list(self.collector.pool.entries.values()):
            if has_gap or entry.key in chain.window.heights:
                self.collector.pool.remove(entry)
                if entry.is_own:
                    self._buffer.effects.abandoned.append(entry.key)
        self._begin_height(now, old.committee)
        self._heartbeats.send_now(now)

    def _propose(self, now: int) -> None:
        agreement, change = self.agreement, self._changes.oldest
        if not agreement.may_propose:
            return
        if inherited := agreement.inherited():
            agreement.propose(inherited.candidate, inherited.prepares)
        elif change or self.collector.pool.ready:
            proposable = self.collector.proposable(now, self.peers.expected_voters)
            entries, batches = fill_block(proposable, self.chain.parameters.block_requests, len(change))
            if entries or change:
                subjects = [entry.subject for entry in entries]
                agreement.propose(self.chain.build(agreement.leader, subjects, batches, change))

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
        self.collector.pool.remove_keys(candidate.keys)
        self._begin_height(now, committee)

    def _begin_height(self, now: int, previous: Committee) -> None:
        committee = self.chain.committee
        if committee.membership.epoch != previous.membership.epoch:
            self.signer.enter_epoch(committee)
            self._changes.clear()
            self.peers.not_voting.clear()
            self.collector.begin_epoch(now, committee.membership.classes != previous.membership.classes)
            self._heartbeats.send_now(now)
        self.signer.forget_statements()
        self.agreement = Agreement(self.chain, self.signer, self._buffer)
        self._fetcher.advanced(now, self.chain.height)
        self._released += self._early.release(self.chain.height)

    def _leaders(self) -> tuple[str, ...]:
        """Who needs this node's votes. View 0 counts too, since this node may have left it alone."""
        names = self.chain.committee.names
        leaders = dict.fromkeys((names[self.agreement.leader], names[self.chain.leader(0)]))
        return tuple(leader for leader in leaders if leader != self.signer.identity.name)

    def _oldest_ready_at(self) -> int | None:
        return next((entry.ready_at for entry in self.collector.pool.ready.values()), None)

    def _has_work(self) -> bool:
        agreement = self.agreement
        return bool(
            agreement.accepted or agreement.prepared or self.collector.pool.ready or self._changes.oldest
        )

    def _view_deadline(self, now: int) -> int | None:
        agreement, committee, voter = self.agreement, self.chain.committee, self.signer.voter
        leader = agreement.leader
        self._pacemaker.enter(now, agreement.height, agreement.view, leader)
        name = committee.names[leader]
        is_lost = (
            leader != voter
            and not self.peers.is_voting(name)
            and len(self.peers.expected_voters) >= committee.quorum
        )
        is_waiting = self._has_work() or (is_lost and self.collector.pool.entries)
        if voter is None or not is_waiting or not agreement.has_gathered:
            self._pacemaker.pause()
            return None
        return self._pacemaker.deadline(now, is_lost, None if leader == voter else self._oldest_ready_at())

    def _send_heartbeats(self, now: int) -> None:
        """Send heartbeats when they are due, and repeat what may have been lost."""
        agreement = self.agreement
        place = (agreement.height, agreement.view, agreement.accepted is not None)
        has_moved, self._place = place != self._place, place
        if has_moved:
            self._heartbeats.progressed(now)
        if self._heartbeats.is_due(now, self._has_work() or bool(self.collector.pool.entries)):
            for peer in self.peers.reachable:
                self.peers.send_heartbeat(peer, self.chain.height)
            if not has_moved:
                agreement.resend(self.signer.others)
            self._changes.resend(now, self.signer.others, self._leaders())
