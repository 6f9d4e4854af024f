"""Agreement on one height: IBFT (Moniz 2020, arXiv 2002.03613).

1. A voter prepares at most one block in a view: the leader's, if it is valid and justified.
2. View 0 needs no justification. A later view needs a quorum of view changes to it, and if any of
   them names a prepared block, the proposal must be the one prepared in the highest view.
3. A quorum of prepares for the accepted block makes it the prepared one, and the voter commits it.
4. A quorum of commits in one view decides the block, whatever view the voter is in.
5. A voter's view only rises: by its timer, by a justified proposal, or behind f+1 others.
6. Each of these is stored before the statement that follows from it is sent.

In a large cluster, prepares and commits go to the leader, who relays each quorum, so messages grow with N and not
with its square. When a height stalls they are sent again to everyone, so a leader that stops relaying gains little.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edgenode.consensus.chain import Candidate, Chain
from edgenode.consensus.committee import COMMIT, PREPARE, VIEW_CHANGE, Rejected, Statement
from edgenode.consensus.effects import EffectBuffer, RoundState
from edgenode.consensus.signer import Position, Signer
from edgenode.wire import consensus_pb2 as wire

# Up to this size, relaying saves too few messages to be worth its two further hops.
_DIRECT_VOTERS_MAX = 5


@dataclass(frozen=True)
class Prepared:
    """A block with a quorum of prepares. Later views must propose it again."""

    candidate: Candidate
    prepares: wire.Quorum


def highest_prepared(view_changes: Iterable[Statement]) -> Statement | None:
    naming = (each for each in view_changes if each.digest)
    return max(naming, key=lambda each: each.prepared_view, default=None)


def last_position(saved: RoundState | None) -> Position:
    """The latest statement that a stored round accounts for."""
    if saved is None:
        return 0, 0, 0
    committed = saved.prepared and wire.Quorum.FromString(saved.prepared).view == saved.view
    return saved.height, saved.view, COMMIT if committed else PREPARE if saved.accepted else VIEW_CHANGE


class Agreement:
    """One voter's progress through the views of one height: propose, prepare, commit and view change."""

    def __init__(self, chain: Chain, signer: Signer, buffer: EffectBuffer) -> None:
        self.height = chain.height
        self.view = 0
        self.accepted: Candidate | None = None
        self.prepared: Prepared | None = None
        # A quorum of commits and the digest that they name.
        self.committed: tuple[wire.Quorum, bytes] | None = None
        self._chain, self._signer, self._buffer = chain, signer, buffer
        self._committee = chain.committee
        self._proposal = b""
        # A block from a view that this voter has left, which the others may yet decide.
        self._passed: Candidate | None = None
        # Only each voter's latest, so a liar's endless views take no room.
        self._prepares: dict[int, Statement] = {}
        self._commits: dict[int, Statement] = {}
        self._view_changes: dict[int, Statement] = {}
        self._claims: dict[int, Prepared] = {}

    def restore(self, saved: RoundState) -> None:
        self.view, self._proposal = saved.view, saved.accepted
        if saved.accepted:
            proposal = wire.Proposal.FromString(saved.accepted)
            self.accepted = self._chain.check(proposal.block)
            _keep_latest(self._prepares, Statement.read(proposal.prepare))
        if saved.prepared:
            block = wire.Block.FromString(saved.prepared_block)
            candidate = self._chain.check(block) if saved.prepared_block else self.accepted
            if candidate is None:
                raise Rejected("malformed round")
            self.prepared = Prepared(candidate, wire.Quorum.FromString(saved.prepared))
        self.resend(self._signer.others)

    @property
    def leader(self) -> int:
        return self._chain.leader(self.view)

    @property
    def has_gathered(self) -> bool:
        """Whether a quorum has reached this view. Until then it cannot time out, so no voter runs ahead."""
        if self.view == 0 or self.accepted:
            return True
        return sum(each.view >= self.view for each in self._view_changes.values()) >= self._committee.quorum

    @property
    def may_propose(self) -> bool:
        if self.accepted or not self._is_leader:
            return False
        return self.view == 0 or len(self._justification()) >= self._committee.quorum

    def inherited(self) -> Prepared | None:
        """The block that this view's leader must propose again, if there is one."""
        highest = highest_prepared(self._justification())
        return self._claims[highest.voter] if highest else None

    def candidate(self, digest: bytes) -> Candidate | None:
        held = (self.accepted, self.prepared.candidate if self.prepared else None, self._passed)
        return next((each for each in held if each and each.digest == digest), None)

    def propose(self, candidate: Candidate, prepares: wire.Quorum | None = None) -> None:
        proposal = wire.Proposal(
            prepare=self._signer.sign(PREPARE, self.height, self.view, candidate.digest).write(),
            block=candidate.block,
            view_changes=[each.write() for each in self._justification()],
            prepared=prepares,
        )
        self._accept(candidate, proposal)

    def on_proposal(self, prepare: Statement, proposal: wire.Proposal) -> None:
        if prepare.phase != PREPARE or prepare.voter != self._chain.leader(prepare.view):
            raise Rejected("not the leader")
        if prepare.prepared_view:
            raise Rejected("malformed statement")
        self._signer.check(prepare)
        if prepare.view == self.view and self.accepted:
            return
        if prepare.view < self.view:
            self._passed = self._validate(proposal.block, prepare.digest)
            return
        is_repeat = self._check_justification(prepare, proposal)
        candidate = self._validate(proposal.block, prepare.digest)
        if not is_repeat and candidate.header.proposer != prepare.voter:
            raise Rejected("wrong header")
        self.view = prepare.view
        self._accept(candidate, proposal)

    def on_statement(self, statement: Statement) -> None:
        if statement.phase not in (PREPARE, COMMIT) or statement.prepared_view:
            raise Rejected("malformed statement")
        if statement.phase == COMMIT:
            self._signer.check(statement)
            self._count_commit(statement)
        elif statement.view > self.view or (statement.view == self.view and not self._has_committed()):
            self._signer.check(statement)
            _keep_latest(self._prepares, statement)
            self._commit_if_prepared()

    def on_relay(self, relay: wire.Relay) -> None:
        if relay.phase == COMMIT:
            self._signer.check_quorum(relay.quorum, COMMIT, self.height, relay.digest)
            self.committed = relay.quorum, relay.digest
            return
        for statement in self._committee.statements_of(relay.quorum, relay.phase, self.height, relay.digest):
            self.on_statement(statement)

    def on_view_change(self, statement: Statement, message: wire.ViewChange) -> None:
        if statement.phase != VIEW_CHANGE or statement.prepared_view >= statement.view:
            raise Rejected("malformed statement")
        self._signer.check(statement)
        known = self._view_changes.get(statement.voter)
        if statement.view < self.view or (known and known.view >= statement.view):
            return
        if statement.digest and self._chain.leader(statement.view) == self._signer.voter:
            if message.prepared.view != statement.prepared_view:
                raise Rejected("unjustified")
            self._signer.check_quorum(message.prepared, PREPARE, self.height, statement.digest)
            candidate = self._validate(message.block, statement.digest)
            self._claims[statement.voter] = Prepared(candidate, message.prepared)
        self._view_changes[statement.voter] = statement
        views = sorted((each.view for each in self._view_changes.values()), reverse=True)
        if len(views) > self._committee.liars and views[self._committee.liars] > self.view:
            self.change_view(views[self._committee.liars])

    def change_view(self, view: int) -> None:
        self._passed = self.accepted or self._passed
        self.view, self.accepted, self._proposal = view, None, b""
        self._store()
        self.resend(self._signer.others)

    def resend(self, peers: Sequence[str]) -> None:
        """Say again all that this voter has said in its current view."""
        if self._signer.voter is None:
            return
        if self.accepted:
            self._send_prepare(peers, self.accepted)
            if self._has_committed():
                self._send_commit(peers, self.accepted)
        elif self.view:
            self._send_view_change(peers)

    @property
    def _is_leader(self) -> bool:
        return self.leader == self._signer.voter

    @property
    def _is_relay(self) -> bool:
        return self._is_leader and self._committee.size > _DIRECT_VOTERS_MAX

    @property
    def _audience(self) -> Sequence[str]:
        """Who is sent this voter's prepare and commit the first time."""
        if self._committee.size <= _DIRECT_VOTERS_MAX:
            return self._signer.others
        return [] if self._is_leader else [self._committee.names[self.leader]]

    def _justification(self) -> list[Statement]:
        return [each for each in self._view_changes.values() if each.view == self.view]

    def _check_justification(self, prepare: Statement, proposal: wire.Proposal) -> bool:
        """Returns whether the block was prepared in an earlier view."""
        if prepare.view == 0:
            return False
        if len(proposal.view_changes) > self._committee.size:
            raise Rejected("oversized")
        changes = [Statement.read(each) for each in proposal.view_changes]
        if len({each.voter for each in changes}) < self._committee.quorum or any(
            each.position != (self.height, prepare.view, VIEW_CHANGE) for each in changes
        ):
            raise Rejected("unjustified")
        for each in changes:
            self._signer.check(each)
        highest = highest_prepared(changes)
        if highest is None:
            return False
        if proposal.prepared.view != highest.prepared_view:
            raise Rejected("unjustified")
        self._signer.check_quorum(proposal.prepared, PREPARE, self.height, prepare.digest)
        return True

    def _validate(self, block: wire.Block, digest: bytes) -> Candidate:
        candidate = self.candidate(digest)
        if candidate and candidate.block == block:
            return candidate
        candidate = self._chain.check(block)
        if candidate.digest != digest:
            raise Rejected("wrong header")
        for batch in candidate.batches:
            self._signer.check_votes(batch)
        return candidate

    def _accept(self, candidate: Candidate, proposal: wire.Proposal) -> None:
        prepare = Statement.read(proposal.prepare)
        # Only the leader sends a proposal again, so the others need not store its justification.
        if prepare.voter != self._signer.voter:
            proposal = wire.Proposal(prepare=prepare.write(), block=candidate.block)
        self.accepted, self._proposal = candidate, proposal.SerializeToString()
        _keep_latest(self._prepares, prepare)
        if self._signer.voter is not None:
            self._store()
            self._send_prepare(self._signer.others if self._is_leader else self._audience, candidate)
            self._commit_if_prepared()

    def _has_committed(self) -> bool:
        return self.prepared is not None and self.prepared.prepares.view == self.view

    def _commit_if_prepared(self) -> None:
        if self.accepted is None or self._signer.voter is None or self._has_committed():
            return
        prepares = self._quorum(self._prepares, self.view, self.accepted.digest)
        if prepares:
            self.prepared = Prepared(self.accepted, prepares)
            if self._is_relay:
                # They hold nothing newly signed, so the others store their commits while this voter stores its own.
                self._buffer.send(self._signer.others, self._relay(PREPARE, prepares, self.accepted.digest))
            self._store()
            self._send_commit(self._audience, self.accepted)

    def _count_commit(self, commit: Statement) -> None:
        _keep_latest(self._commits, commit)
        commits = self._quorum(self._commits, commit.view, commit.digest)
        if commits:
            if self._is_relay and self.committed is None:
                self._buffer.send_after_store(
                    self._signer.others, self._relay(COMMIT, commits, commit.digest)
                )
            self.committed = commits, commit.digest

    def _relay(self, phase: int, quorum: wire.Quorum, digest: bytes) -> wire.ConsensusMessage:
        relay = wire.Relay(phase=phase, height=self.height, digest=digest, quorum=quorum)
        return wire.ConsensusMessage(relay=relay)

    def _quorum(self, statements: dict[int, Statement], view: int, digest: bytes) -> wire.Quorum | None:
        matching = [each for each in statements.values() if each.view == view and each.digest == digest]
        if len(matching) < self._committee.quorum:
            return None
        voters, signatures = [each.voter for each in matching], [each.signature for each in matching]
        return wire.Quorum(view=view, voters=voters, signatures=signatures)

    def _store(self) -> None:
        if self._signer.voter is None:
            return
        prepares = block = b""
        if self.prepared:
            prepares = self.prepared.prepares.SerializeToString()
            if self.prepared.candidate is not self.accepted:
                block = self.prepared.candidate.block.SerializeToString()
        self._buffer.write(RoundState(self.height, self.view, self._proposal, prepares, block))

    def _send_prepare(self, peers: Sequence[str], candidate: Candidate) -> None:
        if self._is_leader:
            # A block is large, and a voter that has prepared it has it on disk.
            names = self._committee.names
            served = {names[each.voter] for each in self._prepares.values() if each.view >= self.view}
            peers = [peer for peer in peers if peer not in served]
            message = wire.ConsensusMessage(proposal=wire.Proposal.FromString(self._proposal))
        else:
            prepare = self._signer.sign(PREPARE, self.height, self.view, candidate.digest)
            _keep_latest(self._prepares, prepare)
            message = wire.ConsensusMessage(statement=prepare.write())
        self._buffer.send_after_store(peers, message)

    def _send_commit(self, peers: Sequence[str], candidate: Candidate) -> None:
        commit = self._signer.sign(COMMIT, self.height, self.view, candidate.digest)
        self._buffer.send_after_store(peers, wire.ConsensusMessage(statement=commit.write()))
        self._count_commit(commit)

    def _send_view_change(self, peers: Sequence[str]) -> None:
        prepared = self.prepared
        digest, prepared_view = (prepared.candidate.digest, prepared.prepares.view) if prepared else (b"", 0)
        statement = self._signer.sign(VIEW_CHANGE, self.height, self.view, digest, prepared_view)
        self._view_changes[statement.voter] = statement
        leader = self._committee.names[self.leader]
        message = wire.ConsensusMessage(view_change=wire.ViewChange(statement=statement.write()))
        self._buffer.send_after_store([peer for peer in peers if peer != leader], message)
        if prepared:
            self._claims[statement.voter] = prepared
            message.view_change.prepared.CopyFrom(prepared.prepares)
            message.view_change.block.CopyFrom(prepared.candidate.block)
        self._buffer.send_after_store([leader] if leader in peers else [], message)


def _keep_latest(statements: dict[int, Statement], statement: Statement) -> None:
    known = statements.get(statement.voter)
    if known is None or known.view < statement.view:
        statements[statement.voter] = statement
