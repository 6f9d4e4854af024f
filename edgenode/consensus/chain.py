"""The replicated state, and how a block changes it."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from edgenode import limits
from edgenode.consensus.blocks import NOTHING, DecisionLeaf, Header, MerkleTree, check_certified, digest_of
from edgenode.consensus.certificates import follow_epoch
from edgenode.consensus.committee import Committee, Rejected, VerifySignature, verify_ed25519
from edgenode.consensus.effects import Decided
from edgenode.consensus.votes import SignedBatch, Subject, count_votes, key_of
from edgenode.consensus.window import DecidedWindow, entries, extend_chain
from edgenode.errors import CertificateError, ClusterError
from edgenode.fusion import decision_rules
from edgenode.fusion.decision_rules import RULES, Standing, Votes
from edgenode.membership import Membership
from edgenode.wire import consensus_pb2 as wire
from edgenode.wire.membership_pb2 import SignedConfiguration

_CHANGE_ENVELOPE_BYTES = 80


@dataclass(frozen=True)
class ProtocolParameters:
    """Part of the protocol: every voter of a cluster has the same."""

    window_keys: int = limits.DECIDED_KEYS_MAX
    block_requests: int = limits.BLOCK_MAX_REQUESTS
    term_heights: int = limits.LEADER_TERM_HEIGHTS
    verify: VerifySignature = verify_ed25519


@dataclass(frozen=True)
class Candidate:
    """A block that follows the head, with everything that deciding it would change."""

    block: wire.Block
    digest: bytes
    header: Header
    batches: Sequence[SignedBatch]
    keys: list[bytes]
    decisions: list[bytes]
    tree: MerkleTree
    standings: dict[str, Standing]
    window_head: bytes
    following: Membership | None


class Chain:
    """The state that all voters share after the last decided block. It builds, checks and applies blocks."""

    def __init__(self, founding: Membership, parameters: ProtocolParameters) -> None:
        self.parameters = parameters
        self.committee = Committee(founding, parameters.verify)
        # The height being decided. The first block has height 1.
        self.height = 1
        self.head = founding.digest
        self.standings: dict[str, Standing] = {}
        self.window = DecidedWindow(parameters.window_keys)
        self._proposer = 0

    @classmethod
    def restore(
        cls, known: Membership, parameters: ProtocolParameters, snapshot: wire.StateSnapshot
    ) -> "Chain":
        """The state in a snapshot, every part of which is checked against a certified header."""
        checkpoint = snapshot.checkpoint
        memberships = [known]
        try:
            for proof in snapshot.proofs:
                memberships.append(follow_epoch(memberships[-1], proof, parameters.verify))
        except CertificateError:
            raise Rejected("bad epoch proof") from None
        chain = cls(memberships[-1], parameters)
        header = Header.decode(checkpoint.certified.header)
        signers = next((each for each in memberships if each.epoch == header.epoch), known)
        check_certified(Committee(signers, parameters.verify), checkpoint.certified)
        current = header.configuration if header.next_configuration == NOTHING else header.next_configuration
        chain.standings = {
            each.rule: Standing(list(each.scores), each.pointer) for each in checkpoint.standings
        }
        chain.window = DecidedWindow.restore(
            parameters.window_keys, checkpoint.decided, checkpoint.window_tail, snapshot.window
        )
        if (
            current != memberships[-1].digest
            or not chain.standings.keys() <= RULES.keys()
            or any(len(each.scores) != chain.committee.size for each in chain.standings.values())
            or header.state != _state_digest(chain.standings, chain.window.decided, chain.window.head)
        ):
            raise Rejected("wrong snapshot")
        chain._advance(header, digest_of(checkpoint.certified.header))
        return chain

    def leader(self, view: int) -> int:
        """Whoever proposed the last block leads on, so a dead leader costs one timeout and no more."""
        term_ended = self.height % self.parameters.term_heights == 0
        return (self._proposer + term_ended + view) % self.committee.size

    def standing(self, rule: str) -> Standing:
        """A copy, which the caller may change."""
        known = self.standings.get(rule)
        if known is None:
            return Standing([RULES[rule].first_score] * self.committee.size)
        return Standing(list(known.scores), known.pointer)

    def build(
        self, proposer: int, subjects: list[bytes], batches: list[SignedBatch], change: bytes
    ) -> Candidate:
        body = wire.BlockBody(subjects=subjects, batches=[each.write() for each in batches], change=change)
        return self._execute(proposer, body.SerializeToString(), subjects, batches, change)

    def check(self, block: wire.Block) -> Candidate:
        """Recompute a block. The caller checks the signatures of its batches."""
        content = block.body
        if len(content) > limits.BLOCK_MAX_BYTES:
            raise Rejected("oversized")
        body = wire.BlockBody.FromString(content)
        if (
            len(body.subjects) > self.parameters.block_requests
            or len(body.batches) > limits.BLOCK_MAX_BATCHES
        ):
            raise Rejected("oversized")
        batches = [SignedBatch.read(each) for each in body.batches]
        proposer = Header.decode(block.header).proposer
        candidate = self._execute(proposer, content, list(body.subjects), batches, body.change)
        if candidate.block.header != block.header:
            raise Rejected("wrong header")
        return candidate

    def check_batch(self, batch: SignedBatch) -> None:
        if batch.voter >= self.committee.size:
            raise Rejected("unknown voter")
        if batch.epoch != self.committee.membership.epoch or batch.height < self.window.floor:
            raise Rejected("expired votes")

    def has_quorum(self, votes: int) -> bool:
        return votes >= self.committee.quorum

    def successor(self, change: bytes) -> Membership:
        try:
            following = self.committee.membership.successor(change)
        except ClusterError:
            raise Rejected("bad membership change") from None
        # A change is kept for ever, and the admin's signature does not cover padding around it.
        if len(change) > len(SignedConfiguration.FromString(change).body) + _CHANGE_ENVELOPE_BYTES:
            raise Rejected("oversized")
        return following

    def apply(self, candidate: Candidate, commits: wire.Quorum) -> Decided:
        window, following = self.window, candidate.following
        window.add(self.height, candidate.keys, candidate.window_head)
        self.standings = candidate.standings
        self._advance(candidate.header, candidate.digest)
        certified = wire.CertifiedHeader(header=candidate.block.header, commits=commits)
        proof = b""
        if following:
            self.committee = Committee(following, self.parameters.verify)
            proof = wire.EpochProof(certified=certified, change=following.signed).SerializeToString()
        standings = [
            wire.RuleStanding(rule=rule, pointer=each.pointer, scores=each.scores)
            for rule, each in self.standings.items()
        ]
        checkpoint = wire.Checkpoint(
            certified=certified, standings=standings, decided=window.decided, window_tail=window.tail
        )
        stored = wire.StoredBlock(
            certified=wire.CertifiedBlock(block=candidate.block, commits=commits),
            decisions=candidate.decisions,
        )
        return Decided(
            height=candidate.header.height,
            stored=stored.SerializeToString(),
            certified=certified.SerializeToString(),
            checkpoint=checkpoint.SerializeToString(),
            keys=candidate.keys,
            decisions=candidate.decisions,
            tree=candidate.tree,
            oldest_key_height=window.floor - 1,
            proof=proof,
        )

    def _advance(self, header: Header, digest: bytes) -> None:
        self.height, self.head, self._proposer = header.height + 1, digest, header.proposer

    def _execute(
        self, proposer: int, body: bytes, subjects: list[bytes], batches: list[SignedBatch], change: bytes
    ) -> Candidate:
        membership = self.committee.membership
        if not subjects and not change:
            raise Rejected("empty block")
        for batch in batches:
            self.check_batch(batch)
        keys = [key_of(subject) for subject in subjects]
        if len(set(keys)) != len(keys) or any(key in self.window.heights for key in keys):
            raise Rejected("decided twice")
        standings = {rule: self.standing(rule) for rule in self.standings}
        counted = count_votes(subjects, batches, len(membership.classes))
        decisions = [self._decide(subject, votes, standings) for subject, votes in counted.items()]
        following = self.successor(change) if change else None
        if following:
            standings = {rule: self._carry_over(rule, each, following) for rule, each in standings.items()}
        tree = MerkleTree(decisions)
        window_head = extend_chain(self.window.head, entries(self.height, keys))
        header = Header(
            epoch=membership.epoch,
            height=self.height,
            proposer=proposer,
            decision_count=len(decisions),
            parent=self.head,
            configuration=membership.digest,
            body=digest_of(body),
            decisions=tree.root,
            state=_state_digest(standings, self.window.decided + len(keys), window_head),
            next_configuration=following.digest if following else NOTHING,
        )
        encoded = header.encode()
        block = wire.Block(header=encoded, body=body)
        return Candidate(
            block,
            digest_of(encoded),
            header,
            batches,
            keys,
            decisions,
            tree,
            standings,
            window_head,
            following,
        )

    def _decide(self, subject: bytes, votes: Votes, standings: dict[str, Standing]) -> bytes:
        if not self.has_quorum(len(votes)):
            raise Rejected("too few votes")
        rule = Subject.decode(subject).rule
        if rule not in standings:
            standings[rule] = self.standing(rule)
        top = decision_rules.decide(rule, votes, self.committee.liars, standings[rule])
        label = top[0][0] if top else None
        counted = backers = abstained = 0
        for voter, vote in votes.items():
            if not vote:
                abstained |= 1 << voter
                continue
            counted |= 1 << voter
            if next(iter(vote)) == label:
                backers |= 1 << voter
        return DecisionLeaf(subject, top, counted, backers, abstained).encode()

    def _carry_over(self, rule: str, standing: Standing, following: Membership) -> Standing:
        scores = dict(zip(self.committee.keys, standing.scores, strict=True))
        return Standing([scores.get(node.signing_key, RULES[rule].first_score) for node in following.nodes])


def _state_digest(standings: dict[str, Standing], decided: int, window_head: bytes) -> bytes:
    state = sha256(decided.to_bytes(8, "big") + window_head)
    for rule, each in sorted(standings.items()):
        state.update(rule.encode() + struct.pack(f">x{len(each.scores) + 1}I", each.pointer, *each.scores))
    return state.digest()
