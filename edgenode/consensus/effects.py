"""What a replica asks of the program around it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from edgenode.consensus.blocks import MerkleTree
from edgenode.consensus.committee import Statement
from edgenode.wire import consensus_pb2 as wire

Outgoing = tuple[Sequence[str], bytes]
ArchiveQuery = wire.BlockQuery | wire.DecisionQuery | wire.BackfillQuery


@dataclass(frozen=True)
class RoundState:
    """What a voter has bound itself to at the height that it last signed in."""

    height: int
    view: int
    # The Proposal accepted in this view, if any.
    accepted: bytes
    # The Quorum of prepares with the highest view, if any, and its Block unless that is the accepted one.
    # With no such quorum, the Block that was accepted in view 0, once the voter has left that view.
    prepared: bytes
    prepared_block: bytes


@dataclass(frozen=True)
class Decided:
    """A block that has just been decided, in the forms that are stored and certified."""

    height: int
    # A StoredBlock, a CertifiedHeader and a Checkpoint.
    stored: bytes
    certified: bytes
    checkpoint: bytes
    keys: list[bytes]
    decisions: list[bytes]
    tree: MerkleTree
    # Keys from below this height have left the window.
    oldest_key_height: int
    # The EpochProof, if the block ends its epoch.
    proof: bytes


@dataclass(frozen=True)
class Installed:
    """A snapshot that replaces the state, and leaves a gap in the history."""

    height: int
    snapshot: wire.StateSnapshot


@dataclass(frozen=True)
class Backfilled:
    """StoredBlocks that a snapshot had skipped, from `height` down, and the digest of the one below them."""

    height: int
    stored: list[bytes]
    parent: bytes


@dataclass(frozen=True)
class Evidence:
    """Two statements that no honest voter would both sign, and the epoch whose keys check them."""

    node: str
    epoch: int
    first: Statement
    second: Statement


@dataclass(frozen=True)
class SigningDisabled:
    """This key must never sign again."""

    reason: str


Write = RoundState | Decided | Installed | Backfilled | Evidence | SigningDisabled


@dataclass
class Effects:
    """What one step of a replica asks for: writes to disk, and messages to send before or after them."""

    # In order and atomically. A decided block may wait for a later write; nothing else may.
    writes: list[Write] = field(default_factory=list)
    # These bind this voter for good. They, and the certificates of decided blocks, may leave
    # only once every RoundState so far is on disk.
    after_store: list[Outgoing] = field(default_factory=list)
    sends: list[Outgoing] = field(default_factory=list)
    # Messages of earlier steps' `sends` that nobody needs any more, for links that still hold them to drop.
    withdrawn: list[bytes] = field(default_factory=list)
    # To be answered with `archive.answer`, after every write so far.
    queries: list[tuple[str, ArchiveQuery]] = field(default_factory=list)
    recalled: list[wire.RecalledDecision] = field(default_factory=list)
    backfilled: list[tuple[str, wire.BackfillBlocks]] = field(default_factory=list)
    # Keys of this node's own requests whose outcome it can no longer learn.
    abandoned: list[bytes] = field(default_factory=list)


class EffectBuffer:
    """Where the parts of a replica gather effects between two steps."""

    def __init__(self) -> None:
        self.effects = Effects()

    def send(self, peers: Sequence[str], message: wire.ConsensusMessage) -> None:
        if peers:
            self.effects.sends.append((peers, message.SerializeToString()))

    def send_serialized(self, peers: Sequence[str], message: bytes) -> None:
        if peers:
            self.effects.sends.append((peers, message))

    def withdraw(self, message: bytes) -> None:
        self.effects.sends = [each for each in self.effects.sends if each[1] is not message]
        self.effects.withdrawn.append(message)

    def send_after_store(self, peers: Sequence[str], message: wire.ConsensusMessage) -> None:
        if peers:
            self.effects.after_store.append((peers, message.SerializeToString()))

    def write(self, record: Write) -> None:
        self.effects.writes.append(record)

    def take(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        return effects
