"""What waits for a block: requests with the votes on them, and membership changes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from edgenode import limits
from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import Rejected
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.votes import SignedBatch
from edgenode.wire import consensus_pb2 as wire

_FRAMING_BYTES = 16


@dataclass(eq=False, slots=True)
class PendingRequest:
    """An undecided request as one voter holds it, with the votes seen so far."""

    subject: bytes
    key: bytes
    owner: str
    expires_at: int
    resend_at: int
    resends: int = 0
    # Kept until it is scored; for this node's own requests, until it is decided.
    image: bytes | None = None
    is_own: bool = False
    # This node's model's digest and prediction.
    score: tuple[bytes, bytes] | None = None
    votes: dict[int, SignedBatch] = field(default_factory=dict)
    ready_at: int = 0


class Pool:
    """The undecided requests at one voter. Each is charged to the peer that brought it."""

    def __init__(self) -> None:
        self.entries: dict[bytes, PendingRequest] = {}
        # Both oldest first: those with a quorum of votes, and those that wait for the model.
        self.ready: dict[bytes, PendingRequest] = {}
        self.unscored: dict[bytes, PendingRequest] = {}
        self.requests: Counter[str] = Counter()
        self.image_bytes: Counter[str] = Counter()
        self._by_key: dict[bytes, list[PendingRequest]] = {}

    def add(self, subject: bytes, key: bytes, owner: str, now: int, expires_at: int) -> PendingRequest:
        entry = self.entries[subject] = PendingRequest(
            subject, key, owner, expires_at, now + limits.RESEND_MS
        )
        self._by_key.setdefault(key, []).append(entry)
        self.requests[owner] += 1
        return entry

    def give_image(self, entry: PendingRequest, owner: str, image: bytes) -> None:
        """The sender of the image takes over the charge."""
        self.drop_image(entry)
        self.requests[entry.owner] -= 1
        self.requests[owner] += 1
        self.image_bytes[owner] += len(image)
        entry.owner, entry.image = owner, image
        if entry.score is None:
            self.unscored[entry.subject] = entry

    def drop_image(self, entry: PendingRequest) -> None:
        if entry.image is not None:
            self.image_bytes[entry.owner] -= len(entry.image)
            entry.image = None

    def remove(self, entry: PendingRequest) -> None:
        same_key = self._by_key[entry.key]
        same_key.remove(entry)
        if not same_key:
            del self._by_key[entry.key]
        self._release(entry)

    def remove_keys(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            for entry in self._by_key.pop(key, ()):
                self._release(entry)

    def _release(self, entry: PendingRequest) -> None:
        self.drop_image(entry)
        self.requests[entry.owner] -= 1
        del self.entries[entry.subject]
        self.ready.pop(entry.subject, None)
        self.unscored.pop(entry.subject, None)


def fill_block(
    entries: Iterable[PendingRequest], requests_max: int, used_bytes: int = 0
) -> tuple[list[PendingRequest], list[SignedBatch]]:
    """As many as fit in one block, taking the origins in turn and each one's oldest first."""
    queues: dict[str, list[PendingRequest]] = {}
    for each in entries:
        queues.setdefault(each.owner, []).append(each)
    chosen: dict[bytes, PendingRequest] = {}
    batches: dict[bytes, SignedBatch] = {}
    for entry in chain.from_iterable(zip_longest(*queues.values())):
        if entry is None or entry.key in chosen:
            continue
        new = [batch for batch in entry.votes.values() if batch.content not in batches]
        used_bytes += len(entry.subject) + _FRAMING_BYTES
        for batch in new:
            used_bytes += len(batch.content) + len(batch.signature) + _FRAMING_BYTES
        if (
            len(chosen) == requests_max
            or used_bytes > limits.BLOCK_MAX_BYTES
            or len(batches) + len(new) > limits.BLOCK_MAX_BATCHES
        ):
            break
        chosen[entry.key] = entry
        for batch in new:
            batches[batch.content] = batch
    return list(chosen.values()), list(batches.values())


@dataclass
class _PendingChange:
    """A signed membership list, and how long it may wait."""

    signed: bytes
    expires_at: int
    is_own: bool


class PendingChanges:
    """Membership changes that wait for a block. The first to be ordered makes the others void."""

    def __init__(self, buffer: EffectBuffer) -> None:
        self._buffer = buffer
        self._waiting: dict[bytes, _PendingChange] = {}

    @property
    def oldest(self) -> bytes:
        return next((each.signed for each in self._waiting.values()), b"")

    def add(self, chain: Chain, signed: bytes, expires_at: int, *, is_own: bool) -> None:
        if len(signed) > limits.CHANGE_MAX_BYTES:
            raise Rejected("oversized")
        known = (digest for digest, each in self._waiting.items() if each.signed == signed)
        digest = next(known, None) or chain.successor(signed).digest
        if digest not in self._waiting and len(self._waiting) >= limits.PENDING_CHANGES_MAX:
            raise Rejected("over quota")
        waiting = self._waiting.setdefault(digest, _PendingChange(signed, expires_at, is_own))
        if is_own:
            waiting.expires_at, waiting.is_own = max(waiting.expires_at, expires_at), True

    def resend(self, now: int, voters: Sequence[str], leaders: Sequence[str]) -> None:
        self._waiting = {digest: each for digest, each in self._waiting.items() if now < each.expires_at}
        for each in self._waiting.values():
            self._buffer.send(voters if each.is_own else leaders, wire.ConsensusMessage(change=each.signed))

    def clear(self) -> None:
        self._waiting.clear()
