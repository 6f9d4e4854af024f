"""The order in which a connection sends what waits, and how a large message is cut up and put together again."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from edgenode import limits
from edgenode.errors import ClusterError
from edgenode.wire import peer_pb2 as wire


class Lane(IntEnum):
    """Messages keep their order within a lane. Urgent ones go first, and the other lanes share the window."""

    URGENT = 0
    PHOTOS = 1
    # Clients' tunnels, records, and blocks for a node that is behind.
    DATA = 2
    # Alerts' pictures and old history.
    BACKGROUND = 3
    # The larger frames of links that pass through this one.
    RELAYED = 4


# A message may be this much larger than a piece and still go whole, as a relayed link's piece is.
SLACK_BYTES = 256
# What a waiting message costs beside its content.
_MESSAGE_OVERHEAD_BYTES = 200
_WEIGHTS = {Lane.RELAYED: 32, Lane.PHOTOS: 16, Lane.DATA: 4, Lane.BACKGROUND: 1}


@dataclass(slots=True, eq=False)
class QueuedMessage:
    """A serialized Frame that waits to be sent."""

    content: bytes
    # Whatever is still unsent then is dropped.
    deadline: float = math.inf
    # While a message is unacknowledged, another with the same key is dropped.
    key: bytes | None = None
    # Called once it has left the queue.
    on_taken: Callable[[], None] | None = None
    offset: int = 0


class Piece(NamedTuple):
    """The content of one frame."""

    content: bytes
    # Of the messages that end in it.
    keys: list[bytes]
    is_cut: bool


class LaneQueues:
    """What waits for one connection."""

    def __init__(self) -> None:
        self.bytes = dict.fromkeys(Lane, 0)
        self._queues: dict[Lane, deque[QueuedMessage]] = {lane: deque() for lane in Lane}
        self._unacknowledged: dict[bytes, QueuedMessage] = {}
        # Weighted fair queueing: each lane's bytes sent over its weight, and that of the lane served last.
        self._served = dict.fromkeys(_WEIGHTS, 0.0)
        self._last_served = 0.0

    def put(self, lane: Lane, message: QueuedMessage) -> bool:
        """False if the peer has fallen too far behind."""
        if message.key in self._unacknowledged:
            return True
        overhead = _MESSAGE_OVERHEAD_BYTES * len(self._queues[lane])
        if sum(self.bytes.values()) + overhead + len(message.content) > limits.STREAM_BACKLOG_MAX_BYTES:
            return False
        if message.key is not None:
            self._unacknowledged[message.key] = message
        if lane and not self.bytes[lane]:
            self._served[lane] = max(self._served[lane], self._last_served)
        self._queues[lane].append(message)
        self.bytes[lane] += len(message.content)
        return True

    def withdraw(self, key: bytes) -> None:
        if message := self._unacknowledged.pop(key, None):
            message.deadline, message.key = -math.inf, None

    def acknowledge(self, keys: list[bytes]) -> None:
        for key in keys:
            self._unacknowledged.pop(key, None)

    def next_bulk_lane(self) -> Lane | None:
        waiting = [lane for lane in _WEIGHTS if self.bytes[lane]]
        return min(waiting, key=self._served.__getitem__) if waiting else None

    def take(self, lane: Lane, most_bytes: int, now: float) -> Piece:
        """As many messages as fit. Only one that could never fit is cut."""
        queue, room, is_cut = self._queues[lane], most_bytes, False
        parts: list[bytes] = []
        keys: list[bytes] = []
        while queue and room > 0 and len(parts) < limits.FRAME_MAX_MESSAGES // 2:
            message = queue[0]
            left = len(message.content) - message.offset
            if message.deadline <= now:
                self._unacknowledged.pop(message.key or b"", None)
            elif left > room and parts and left <= most_bytes + SLACK_BYTES:
                break
            elif left > room + SLACK_BYTES or message.offset:
                size, is_cut = left if left <= room + SLACK_BYTES else room, True
                parts.append(_fragment(lane, message, size))
                room -= size
                if size < left:
                    message.offset += size
                    self.bytes[lane] -= size
                    break
            else:
                parts.append(message.content)
                room -= left
            queue.popleft()
            self.bytes[lane] -= left
            if message.key is not None and message.deadline > now:
                keys.append(message.key)
            if message.on_taken:
                message.on_taken()
        if lane:
            self._last_served = self._served[lane]
            self._served[lane] += (most_bytes - room) / _WEIGHTS[lane]
        return Piece(b"".join(parts), keys, is_cut)


def _fragment(lane: Lane, message: QueuedMessage, size: int) -> bytes:
    start = message.offset
    fragment = wire.Fragment(
        lane=lane, size=0 if start else len(message.content), content=message.content[start : start + size]
    )
    return wire.Frame(fragments=[fragment]).SerializeToString()


class Reassembly:
    """The messages that one connection has received a part of."""

    def __init__(self) -> None:
        self._partial: dict[int, tuple[int, bytearray]] = {}

    def add(self, fragment: wire.Fragment) -> bytes | None:
        """The whole message, once its last fragment is here."""
        if fragment.size:
            self._partial[fragment.lane] = (fragment.size, bytearray())
        announced = sum(size for size, _ in self._partial.values())
        if fragment.lane not in self._partial or fragment.lane >= len(Lane):
            raise ClusterError("it sent a fragment of no message")
        if announced > limits.STREAM_BACKLOG_MAX_BYTES:
            raise ClusterError("it sent a message that is too large")
        size, content = self._partial[fragment.lane]
        content += fragment.content
        if len(content) < size:
            return None
        del self._partial[fragment.lane]
        # Millions of empty fields would take many times their size to parse.
        if size > limits.FRAME_MAX_BYTES and not _is_one_field(content):
            raise ClusterError("it sent a large message that is not one")
        return bytes(content)


def _is_one_field(content: bytearray) -> bool:
    """Whether the varint after the first tag, which is that field's length, covers all the rest."""
    length = 0
    for place, byte in enumerate(content[1:6]):
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return content[0] & 0x87 == 2 and length == len(content) - place - 2
    return False
