"""Answers drawn from stored blocks: for a peer that is behind, for a retry, and for the history."""

from dataclasses import dataclass
from typing import Protocol

from edgenode.consensus.blocks import DecisionLeaf, Header, MerkleTree
from edgenode.consensus.certificates import Decision, Verifier, describe, issue
from edgenode.consensus.votes import SignedBatch, count_votes, key_of
from edgenode.fusion.decision_rules import ONE
from edgenode.limits import FETCH_MAX_BYTES, SNAPSHOT_CHUNK_BYTES
from edgenode.wire import consensus_pb2 as wire


class Archive(Protocol):
    """Read access to decided blocks: a node's ledger, or the simulator's disk."""

    @property
    def height(self) -> int:
        """Of the last decided block; 0 before the first."""

    def block(self, height: int) -> bytes | None:
        """A StoredBlock, unless it has been pruned."""

    def snapshot(self, epoch: int) -> wire.StateSnapshot:
        """The state after the last block, for a reader who knows that epoch."""


@dataclass(frozen=True)
class DecisionRecord:
    """A decision in the history, with each voter's own vote."""

    decision: Decision
    # By node: its label and probability, or None for an abstention. An omitted node is absent.
    votes: dict[str, tuple[str, float] | None]


def answer(archive: Archive, query: wire.BlockQuery | wire.DecisionQuery) -> list[bytes]:
    is_decided = 1 <= query.height <= archive.height
    if isinstance(query, wire.DecisionQuery):
        certificate = recall(archive, query.height, query.key) if is_decided else None
        recalled = wire.RecalledDecision(key=query.key, certificate=certificate)
        messages = [wire.ConsensusMessage(recalled=recalled)] if certificate else []
    elif is_decided:
        messages = _blocks(archive, query.height) or _snapshot(archive, query.epoch)
    else:
        messages = [wire.ConsensusMessage(blocks=wire.CertifiedBlocks(height=archive.height + 1))]
    return [message.SerializeToString() for message in messages]


def recall(archive: Archive, height: int, key: bytes) -> bytes | None:
    """The certificate of a key that was decided at that height."""
    stored = wire.StoredBlock.FromString(archive.block(height) or b"")
    decisions = list(stored.decisions)
    for index, decision in enumerate(decisions):
        if key_of(DecisionLeaf.decode(decision).subject) == key:
            block = stored.certified
            certified = wire.CertifiedHeader(header=block.block.header, commits=block.commits)
            return issue(certified.SerializeToString(), decisions, MerkleTree(decisions), index)
    return None


def history(block: bytes, verifier: Verifier) -> list[DecisionRecord]:
    stored = wire.StoredBlock.FromString(block)
    header = Header.decode(stored.certified.block.header)
    committee = verifier.committee(header.epoch)
    classes = committee.membership.classes
    body = wire.BlockBody.FromString(stored.certified.block.body)
    counted = count_votes(body.subjects, [SignedBatch.read(each) for each in body.batches], len(classes))
    entries = []
    for decision, votes in zip(stored.decisions, counted.values(), strict=True):
        named = {
            committee.names[voter]: next(((classes[each], share / ONE) for each, share in vote.items()), None)
            for voter, vote in votes.items()
        }
        entries.append(DecisionRecord(describe(committee, header.height, decision), named))
    return entries


def _blocks(archive: Archive, height: int) -> list[wire.ConsensusMessage]:
    blocks, size = [], 0
    while size < FETCH_MAX_BYTES and (stored := archive.block(height)):
        blocks.append(wire.StoredBlock.FromString(stored).certified)
        height, size = height + 1, size + len(stored)
    reply = wire.CertifiedBlocks(blocks=blocks, height=archive.height + 1)
    return [wire.ConsensusMessage(blocks=reply)] if blocks else []


def _snapshot(archive: Archive, epoch: int) -> list[wire.ConsensusMessage]:
    content = archive.snapshot(epoch).SerializeToString()
    parts = [content[at : at + SNAPSHOT_CHUNK_BYTES] for at in range(0, len(content), SNAPSHOT_CHUNK_BYTES)]
    return [
        wire.ConsensusMessage(
            chunk=wire.SnapshotChunk(height=archive.height, index=index, count=len(parts), content=part)
        )
        for index, part in enumerate(parts)
    ]
