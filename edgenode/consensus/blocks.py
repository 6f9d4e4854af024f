"""The fixed layouts of a block's header and of a decision, which every voter must build byte for byte."""

import struct
from hashlib import sha256
from typing import NamedTuple

from edgenode.consensus.committee import COMMIT, Committee, Rejected
from edgenode.consensus.votes import pack_pairs, unpack_pairs
from edgenode.wire import consensus_pb2 as wire

NOTHING = bytes(32)

_HEADER = struct.Struct(">QQHH32s32s32s32s32s32s")
_OUTCOME = struct.Struct(">QQQB")


def digest_of(content: bytes) -> bytes:
    return sha256(content).digest()


class Header(NamedTuple):
    epoch: int
    height: int
    proposer: int
    decision_count: int
    parent: bytes
    configuration: bytes
    body: bytes
    decisions: bytes
    state: bytes
    # NOTHING unless the block ends its epoch.
    next_configuration: bytes

    def encode(self) -> bytes:
        return _HEADER.pack(*self)

    @classmethod
    def decode(cls, header: bytes) -> "Header":
        if len(header) != _HEADER.size:
            raise Rejected("malformed header")
        return cls(*_HEADER.unpack(header))


def check_certified(committee: Committee, certified: wire.CertifiedHeader) -> Header:
    """The header, if a quorum of this committee committed it."""
    header = Header.decode(certified.header)
    if header.configuration != committee.membership.digest:
        raise Rejected("other cluster")
    digest = digest_of(certified.header)
    for commit in committee.statements_of(certified.commits, COMMIT, header.height, digest):
        committee.check_statement(commit)
    return header


class DecisionLeaf(NamedTuple):
    """One decision as a Merkle leaf. The three sets of voters are bit sets."""

    subject: bytes
    # The label first; empty when there is none.
    top: list[tuple[int, int]]
    counted: int
    backers: int
    abstained: int

    def encode(self) -> bytes:
        top = pack_pairs(self.top)
        return _OUTCOME.pack(self.counted, self.backers, self.abstained, len(top)) + top + self.subject

    @classmethod
    def decode(cls, leaf: bytes) -> "DecisionLeaf":
        if len(leaf) < _OUTCOME.size:
            raise Rejected("malformed decision")
        counted, backers, abstained, top_size = _OUTCOME.unpack_from(leaf)
        end = _OUTCOME.size + top_size
        top = list(unpack_pairs(leaf[_OUTCOME.size : end]).items())
        return cls(leaf[end:], top, counted, backers, abstained)
