"""What a replica that is behind keeps: who is ahead, messages that came early, and a snapshot in parts."""

from collections import deque
from typing import NamedTuple

from edgenode import limits
from edgenode.consensus.committee import Rejected
from edgenode.consensus.timeouts import Timeouts
from edgenode.consensus.window import ENTRY_BYTES
from edgenode.wire import consensus_pb2 as wire


def read_snapshot(content: bytes, window_keys: int) -> wire.StateSnapshot:
    """Parses a snapshot and drops what cannot be verified, since it is stored and served to others."""
    snapshot = wire.StateSnapshot.FromString(content)
    proofs = [wire.EpochProof.FromString(each) for each in snapshot.proofs]
    for message in (snapshot, *proofs):
        message.DiscardUnknownFields()
    snapshot.proofs[:] = [each.SerializeToString() for each in proofs]
    excess = len(snapshot.window) - min(window_keys, snapshot.checkpoint.decided) * ENTRY_BYTES
    snapshot.window = snapshot.window[max(0, excess) :]
    return snapshot


class _EarlyMessage(NamedTuple):
    """A message about a later height."""

    height: int
    message: bytes


class EarlyMessages:
    """Holds a few of each peer's messages about later heights, until this replica gets there."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[_EarlyMessage]] = {}

    def keep(self, peer: str, height: int, message: bytes) -> None:
        if peer not in self._queues and len(self._queues) >= limits.MEMBERS_MAX:
            return
        queue = self._queues.setdefault(peer, deque(maxlen=limits.EARLY_MESSAGES_MAX))
        queue.append(_EarlyMessage(height, message))
        while sum(len(each.message) for each in queue) > limits.EARLY_MESSAGES_MAX_BYTES:
            queue.popleft()

    def release(self, height: int) -> list[tuple[str, bytes]]:
        due = []
        for peer, queue in list(self._queues.items()):
            due += [(peer, each.message) for each in queue if each.height == height]
            later = [each for each in queue if each.height > height]
            if later:
                self._queues[peer] = deque(later, maxlen=limits.EARLY_MESSAGES_MAX)
            else:
                del self._queues[peer]
        return due


class _OpenFetch(NamedTuple):
    """A request for blocks that a peer has not finished answering."""

    asked_at: int
    patience_ms: int


class Fetcher:
    """Tracks which peers are ahead, chooses whom to ask for blocks, and assembles a snapshot from its chunks."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self.fetch_at: int | None = None
        self._ahead: dict[str, int] = {}
        self._asked_at = 0
        # An answer may be on its way over a slow link, so the same peer is asked ever more rarely.
        self._unanswered: dict[str, _OpenFetch] = {}
        # The snapshot being put together: its sender, height and number of chunks.
        self._source = ("", 0, 0)
        self._chunks: dict[int, bytes] = {}
        self._chunk_due_at = 0

    def note_ahead(self, now: int, peer: str, height: int) -> None:
        if peer in self._ahead or len(self._ahead) < limits.MEMBERS_MAX:
            self._ahead[peer] = max(height, self._ahead.get(peer, 0))
        if self.fetch_at is None:
            # The messages that would settle it are usually on their way.
            self.fetch_at = now + self._timeouts.fetch_grace

    def advanced(self, now: int, height: int) -> None:
        self._ahead = {peer: theirs for peer, theirs in self._ahead.items() if theirs > height}
        if not self._ahead:
            self.fetch_at = None
        elif self.fetch_at is None:
            self.fetch_at = now + self._timeouts.fetch_grace

    def forget_query(self, peer: str) -> None:
        """The peer has answered, or its link is new."""
        self._unanswered.pop(peer, None)

    def ask_for_more(self, now: int, peer: str, height: int) -> None:
        self.note_ahead(now, peer, height)
        self.fetch_at = now

    def whom_to_ask(self, now: int) -> str | None:
        if self.fetch_at is None or now < self.fetch_at:
            return None
        self.fetch_at = now + self._timeouts.fetch if self._ahead else None
        for peer in self._ahead:
            query = self._unanswered.get(peer, _OpenFetch(0, 0))
            if now >= query.asked_at + query.patience_ms and not self._is_sending(now, peer):
                patience_ms = min(max(2 * query.patience_ms, self._timeouts.fetch), self._timeouts.snapshot)
                self._unanswered[peer], self._asked_at = _OpenFetch(now, patience_ms), now
                del self._ahead[peer]
                return peer
        return None

    def _is_sending(self, now: int, peer: str) -> bool:
        return bool(self._chunks) and peer == self._source[0] and now < self._chunk_due_at

    def on_chunk(self, now: int, peer: str, chunk: wire.SnapshotChunk) -> bytes | None:
        """The whole snapshot, once its last chunk is here."""
        if (
            chunk.count * limits.SNAPSHOT_CHUNK_BYTES > limits.SNAPSHOT_MAX_BYTES
            or len(chunk.content) > limits.SNAPSHOT_CHUNK_BYTES
        ):
            raise Rejected("oversized")
        query = self._unanswered.get(peer)
        if query is None or chunk.index >= chunk.count:
            raise Rejected("unwanted snapshot")
        if (peer, chunk.height, chunk.count) != self._source:
            if self._chunks and peer != self._source[0] and now < self._chunk_due_at:
                return None
            self._chunks, self._source = {}, (peer, chunk.height, chunk.count)
        if chunk.index not in self._chunks:
            self._chunks[chunk.index] = chunk.content
            self._chunk_due_at = min(now + self._timeouts.fetch, query.asked_at + self._timeouts.snapshot)
            # A liar that drips chunks must not keep this node from asking the others for blocks.
            self.fetch_at = min(now + self._timeouts.fetch, self._asked_at + self._timeouts.fetch_turn)
        if len(self._chunks) < chunk.count:
            return None
        self.forget_query(peer)
        chunks, self._chunks = self._chunks, {}
        return b"".join(chunks[index] for index in range(chunk.count))
