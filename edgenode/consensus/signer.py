"""Signing and checking signatures."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from edgenode.consensus.blocks import digest_of
from edgenode.consensus.committee import Committee, Rejected, Statement
from edgenode.consensus.effects import EffectBuffer, Evidence, SigningDisabled
from edgenode.consensus.requests import RequestGroup
from edgenode.consensus.votes import ModelVote, SealedGroup, SignedVote
from edgenode.limits import CHECKED_STATEMENTS_PER_VOTER_MAX, CHECKED_VOTES_MAX
from edgenode.wire import consensus_pb2 as wire

Position = tuple[int, int, int]

_STALE = (
    "its ledger is older than what its key has signed (a restored backup, or a cloned device): "
    "remove the node and let it join again"
)


@dataclass(frozen=True)
class SigningIdentity:
    """A voter's name, with the key that signs its votes and statements."""

    name: str
    public_key: bytes
    sign: Callable[[bytes], bytes]


class Signer:
    """Signs for this voter, and checks each of the others' signatures once. So it also sees double signing."""

    def __init__(
        self, identity: SigningIdentity, recorded: Position, refusal: str | None, buffer: EffectBuffer
    ) -> None:
        self.identity = identity
        self.refusal = refusal
        self.last_heard: dict[str, Statement] = {}
        self._buffer = buffer
        # This key has signed nothing between the ledger's last record and this run's first statement.
        self._recorded = recorded
        self._first: Position | None = None
        self._latest = recorded
        self._double_signers: set[bytes] = set()
        self._checked: OrderedDict[tuple[int, bytes, bytes], None] = OrderedDict()
        self._statements: dict[int, dict[Position, Statement]] = {}

    def enter_epoch(self, committee: Committee) -> None:
        self.committee = committee
        self.others = tuple(name for name in committee.names if name != self.identity.name)
        voter = committee.index.get(self.identity.name)
        # Its place on the list, whether or not it may vote.
        self.index = (
            voter if voter is not None and committee.keys[voter] == self.identity.public_key else None
        )
        self._checked.clear()
        self.last_heard.clear()

    @property
    def voter(self) -> int | None:
        """This node's index, or None while it must not sign."""
        return None if self.refusal else self.index

    def forget_statements(self) -> None:
        self._statements.clear()

    def sign(self, phase: int, height: int, view: int, digest: bytes, prepared_view: int = 0) -> Statement:
        assert self.voter is not None
        content = self.committee.statement_content(Statement(0, phase, height, view, digest, prepared_view))
        statement = Statement(
            self.voter, phase, height, view, digest, prepared_view, self.identity.sign(content)
        )
        if self._first is None and statement.position > self._recorded:
            self._first = statement.position
        self._latest = max(self._latest, statement.position)
        self._remember(statement)
        return statement

    def check(self, statement: Statement) -> None:
        known = self._statements.get(statement.voter, {}).get(statement.position)
        if known == statement:
            return
        self.committee.check_statement(statement)
        if known is None:
            self._remember(statement)
            self.last_heard[self.committee.names[statement.voter]] = statement
        elif (known.digest, known.prepared_view) != (statement.digest, statement.prepared_view):
            self._record_evidence(known, statement)
        if self._is_unrecorded(statement):
            self._retire()

    def check_quorum(self, quorum: wire.Quorum, phase: int, height: int, digest: bytes) -> None:
        for statement in self.committee.statements_of(quorum, phase, height, digest):
            self.check(statement)

    def check_own(self, statement: Statement) -> None:
        """Look at what a peer says this voter signed."""
        if self._is_unrecorded(statement):
            self.committee.check_statement(statement)
            self._retire()

    def sign_vote(self, group_digest: bytes, vote: ModelVote) -> SignedVote:
        return SignedVote(vote, self._sign_once(self.committee.vote_content(vote.content(group_digest))))

    def check_vote(self, voter: int, group_digest: bytes, signed: SignedVote) -> None:
        self._check_once(
            voter, signed.signature, self.committee.vote_content(signed.vote.content(group_digest))
        )

    def seal(self, height: int, group: RequestGroup, votes: dict[int, SignedVote]) -> SealedGroup:
        """A seal binds nobody, so a node that must not vote may still be an origin."""
        epoch, votes = self.committee.membership.epoch, dict(sorted(votes.items()))
        written = [signed.write(voter) for voter, signed in votes.items()]
        tally = wire.Tally(epoch=epoch, height=height, group=group.content, votes=written).SerializeToString()
        return SealedGroup(
            tally, self._sign_once(self.committee.seal_content(tally)), epoch, height, group, votes
        )

    def check_seal(self, sealed: SealedGroup) -> None:
        """The origin's signature, and every other voter's."""
        origin = self.committee.index[sealed.group.origin]
        self._check_once(origin, sealed.signature, self.committee.seal_content(sealed.tally))
        for voter, signed in sealed.votes.items():
            if voter != origin:
                self.check_vote(voter, sealed.group.digest, signed)
            elif signed.signature:
                raise Rejected("padded")

    def _sign_once(self, content: bytes) -> bytes:
        assert self.index is not None
        signature = self.identity.sign(content)
        self._note_checked((self.index, digest_of(content), signature))
        return signature

    def _check_once(self, voter: int, signature: bytes, content: bytes) -> None:
        fingerprint = (voter, digest_of(content), signature)
        if fingerprint not in self._checked:
            self.committee.check(voter, signature, content)
            self._note_checked(fingerprint)

    def _note_checked(self, fingerprint: tuple[int, bytes, bytes]) -> None:
        self._checked[fingerprint] = None
        if len(self._checked) > CHECKED_VOTES_MAX:
            self._checked.popitem(last=False)

    def _remember(self, statement: Statement) -> None:
        known = self._statements.setdefault(statement.voter, {})
        known[statement.position] = statement
        if len(known) > CHECKED_STATEMENTS_PER_VOTER_MAX:
            del known[next(iter(known))]

    def _is_unrecorded(self, statement: Statement) -> bool:
        if statement.voter != self.voter or statement.position <= self._recorded:
            return False
        return self._first is None or not self._first <= statement.position <= self._latest

    def _record_evidence(self, first: Statement, second: Statement) -> None:
        key = self.committee.keys[first.voter]
        if key not in self._double_signers:
            self._double_signers.add(key)
            name = self.committee.names[first.voter]
            self._buffer.write(Evidence(name, self.committee.membership.epoch, first, second))
        if first.voter == self.voter:
            self._retire()

    def _retire(self) -> None:
        self.refusal = _STALE
        self._buffer.write(SigningDisabled(_STALE))
