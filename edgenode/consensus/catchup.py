"""What a replica that is behind keeps: who is ahead, messages that came early, and a snapshot in parts."""

from collections import deque
from typing import NamedTuple

from edgenode.consensus._limits import (
    EARLY_MESSAGES_MAX,
    EARLY_MESSAGES_MAX_BYTES,
    FETCH_GRACE_MS,
    FETCH_TIMEOUT_MS,
    SNAPSHOT_CHUNK_BYTES,
    SNAPSHOT_MAX_BYTES,
    SNAPSHOT_TIMEOUT_MS,
)
from edgenode.consensus.committee import Rejected
from edgenode.limits import MEMBERS_MAX
from edgenode.wire import consensus_pb2 as wire


class _Early(NamedTuple):
    height: int
    message: bytes


class EarlyMessages:
    """Each peer's latest few messages for heights that this replica has yet to reach."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[_Early]] = {}

    def keep(self, peer: str, height: int, message: bytes) -> None:
        if peer not in self._queues and len(self._queues) >= MEMBERS_MAX:
            return
        queue = self._queues.setdefault(peer, deque(maxlen=EARLY_MESSAGES_MAX))
        queue.append(_Early(height, message))
        while sum(len(each.message) for each in queue) > EARLY_MESSAGES_MAX_BYTES:
            queue.popleft()

    def release(self, height: int) -> list[tuple[str, bytes]]:
        due = []
        for peer, queue in list(self._queues.items()):
            due += [(peer, each.message) for each in queue if each.height == height]
            later = [each for each in queue if each.height > height]
            if later:
                self._queues[peer] = deque(later, maxlen=EARLY_MESSAGES_MAX)
            else:
                del self._queues[peer]
        return due


class Fetcher:
    """Asks one peer at a time, in turn, so a liar that claims to be ahead wastes only its own turn."""

    def __init__(self) -> None:
        self.fetch_at: int | None = None
        self._ahead: dict[str, int] = {}
        self._asked = ""
        self._asked_at = 0
        self._chunks: dict[int, bytes] = {}
        self._snapshot = (0, 0)

    def note_ahead(self, now: int, peer: str, height: int) -> None:
        if peer in self._ahead or len(self._ahead) < MEMBERS_MAX:
            self._ahead[peer] = max(height, self._ahead.get(peer, 0))
        if self.fetch_at is None:
            # The messages that would settle it are usually on their way.
            self.fetch_at = now + FETCH_GRACE_MS

    def advanced(self, now: int, height: int) -> None:
        self._ahead = {peer: theirs for peer, theirs in self._ahead.items() if theirs > height}
        if not self._ahead:
            self.fetch_at = None
        elif self.fetch_at is None:
            self.fetch_at = now + FETCH_GRACE_MS

    def answered(self, now: int, peer: str) -> None:
        """After an answer that helped, ask for more at once."""
        if peer == self._asked and self._ahead:
            self.fetch_at = now

    def whom_to_ask(self, now: int) -> str | None:
        if self.fetch_at is None or now < self.fetch_at:
            return None
        self._chunks.clear()
        if not self._ahead:
            self.fetch_at, self._asked = None, ""
            return None
        self._asked, self._asked_at = next(iter(self._ahead)), now
        del self._ahead[self._asked]
        self.fetch_at = now + FETCH_TIMEOUT_MS
        return self._asked

    def on_chunk(self, now: int, peer: str, chunk: wire.SnapshotChunk) -> bytes | None:
        """The whole snapshot, once its last chunk is here."""
        if (
            chunk.count * SNAPSHOT_CHUNK_BYTES > SNAPSHOT_MAX_BYTES
            or len(chunk.content) > SNAPSHOT_CHUNK_BYTES
        ):
            raise Rejected("oversized")
        if peer != self._asked or chunk.index >= chunk.count:
            raise Rejected("unwanted snapshot")
        if (chunk.height, chunk.count) != self._snapshot:
            self._chunks, self._snapshot = {}, (chunk.height, chunk.count)
        if chunk.index not in self._chunks:
            self._chunks[chunk.index] = chunk.content
            self.fetch_at = min(now + FETCH_TIMEOUT_MS, self._asked_at + SNAPSHOT_TIMEOUT_MS)
        if len(self._chunks) < chunk.count:
            return None
        chunks, self._chunks = self._chunks, {}
        return b"".join(chunks[index] for index in range(chunk.count))
