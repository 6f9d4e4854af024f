"""The voters of one epoch, and what their signatures cover."""

import struct
from functools import lru_cache
from typing import NamedTuple, Protocol

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from edgenode.limits import MEMBERS_MAX
from edgenode.membership import Membership
from edgenode.wire import consensus_pb2 as wire

# In the order in which a voter signs them within a view.
VIEW_CHANGE, PREPARE, COMMIT = 1, 2, 3
PHASES = {VIEW_CHANGE: "view change", PREPARE: "prepare", COMMIT: "commit"}

_STATEMENT = struct.Struct(">BQII")


class Rejected(Exception):
    """A peer's message is wrong. The reason is one of a fixed few, so it can key a counter."""


class VerifySignature(Protocol):
    """Checks one signature. The simulator passes a cheaper one than Ed25519."""

    def __call__(self, key: bytes, signature: bytes, content: bytes, /) -> bool: ...


def liars_tolerated(voters: int) -> int:
    return (voters - 1) // 3


def quorum_size(voters: int) -> int:
    """The least size at which any two quorums share an honest voter."""
    return (voters + liars_tolerated(voters)) // 2 + 1


def crashes_tolerated(voters: int) -> int:
    return voters - quorum_size(voters)


_public_key = lru_cache(MEMBERS_MAX)(Ed25519PublicKey.from_public_bytes)


def verify_ed25519(key: bytes, signature: bytes, content: bytes) -> bool:
    try:
        _public_key(key).verify(signature, content)
    except (InvalidSignature, ValueError):
        return False
    return True


class Statement(NamedTuple):
    """A voter's signed prepare, commit or view change."""

    voter: int
    phase: int
    height: int
    view: int
    digest: bytes
    prepared_view: int = 0
    signature: bytes = b""

    @classmethod
    def read(cls, sent: wire.Statement) -> "Statement":
        return cls(
            sent.voter, sent.phase, sent.height, sent.view, sent.digest, sent.prepared_view, sent.signature
        )

    def write(self) -> wire.Statement:
        return wire.Statement(**self._asdict())

    @property
    def position(self) -> tuple[int, int, int]:
        return self.height, self.view, self.phase


class Committee:
    """The voters of one epoch: their keys, how many make a quorum, and the bytes that they sign."""

    def __init__(self, membership: Membership, verify: VerifySignature = verify_ed25519) -> None:
        self.membership = membership
        self.verify = verify
        self.names = tuple(node.name for node in membership.nodes)
        self.keys = tuple(node.signing_key for node in membership.nodes)
        self.index = {name: voter for voter, name in enumerate(self.names)}
        self.size = len(self.names)
        self.liars = liars_tolerated(self.size)
        self.quorum = quorum_size(self.size)
        # The configuration's digest covers the cluster's id, the epoch, the members and the classes.
        self._statement_domain = b"edgenode/v1/statement\0" + membership.digest
        self._votes_domain = b"edgenode/v1/votes\0" + membership.digest

    def statement_content(self, statement: Statement) -> bytes:
        fields = _STATEMENT.pack(statement.phase, statement.height, statement.view, statement.prepared_view)
        return self._statement_domain + fields + statement.digest

    def votes_content(self, batch: bytes) -> bytes:
        return self._votes_domain + batch

    def check(self, voter: int, signature: bytes, content: bytes) -> None:
        if voter >= self.size:
            raise Rejected("unknown voter")
        if not self.verify(self.keys[voter], signature, content):
            raise Rejected("bad signature")

    def check_statement(self, statement: Statement) -> None:
        if statement.phase not in PHASES or len(statement.digest) not in (0, 32):
            raise Rejected("malformed statement")
        self.check(statement.voter, statement.signature, self.statement_content(statement))

    def statements_of(self, quorum: wire.Quorum, phase: int, height: int, digest: bytes) -> list[Statement]:
        """What a quorum claims was signed. The caller checks the signatures."""
        voters = quorum.voters
        if len(voters) != len(quorum.signatures) or len(set(voters)) != len(voters):
            raise Rejected("malformed quorum")
        if not self.quorum <= len(voters) <= self.size:
            raise Rejected("too few signatures")
        return [
            Statement(voter, phase, height, quorum.view, digest, 0, signature)
            for voter, signature in zip(voters, quorum.signatures, strict=True)
        ]

    def named(self, voters: int) -> tuple[str, ...]:
        """The names in a bit set of voters."""
        return tuple(name for voter, name in enumerate(self.names) if voters >> voter & 1)
