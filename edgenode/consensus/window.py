"""The most recently decided keys, which make a retry harmless.

The window holds a number of keys, not of heights, so its memory is fixed however full the blocks are.
A hash chain over every key stands for it in the state's digest, so a block costs the same at any size.
"""

from collections import deque
from collections.abc import Iterable
from hashlib import sha256

from edgenode.consensus.blocks import NOTHING
from edgenode.consensus.committee import Rejected
from edgenode.consensus.requests import KEY_BYTES

ENTRY_BYTES = 8 + KEY_BYTES


def entries(height: int, keys: Iterable[bytes]) -> list[bytes]:
    prefix = height.to_bytes(8, "big")
    return [prefix + key for key in keys]


def extend_chain(chain: bytes, added: Iterable[bytes]) -> bytes:
    for entry in added:
        chain = sha256(chain + entry).digest()
    return chain


class DecidedWindow:
    """The keys of the most recently decided requests, so that none is decided twice."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.heights: dict[bytes, int] = {}
        self.decided = 0
        self.head = NOTHING
        self.tail = NOTHING
        self._order: deque[bytes] = deque()

    @classmethod
    def restore(cls, size: int, decided: int, tail: bytes, content: bytes) -> "DecidedWindow":
        """From entries that end with the window's. The caller checks `head` against a certified header."""
        start = len(content) - min(size, decided) * ENTRY_BYTES
        if start < 0 or len(tail) != len(NOTHING):
            raise Rejected("malformed snapshot")
        window = cls(size)
        window.decided, window.tail = decided, tail
        kept = [content[at : at + ENTRY_BYTES] for at in range(start, len(content), ENTRY_BYTES)]
        window.head = extend_chain(tail, kept)
        window._order.extend(entry[8:] for entry in kept)
        heights = (int.from_bytes(entry[:8], "big") for entry in kept)
        window.heights = dict(zip(window._order, heights, strict=True))
        return window

    @property
    def floor(self) -> int:
        """Every key decided at this height or later is here. A vote from below it has expired."""
        return self.heights[self._order[0]] + 1 if self.decided > self.size else 0

    def add(self, height: int, keys: list[bytes], head: bytes) -> None:
        self.heights.update(dict.fromkeys(keys, height))
        self._order.extend(keys)
        self.decided += len(keys)
        self.head = head
        while len(self._order) > self.size:
            key = self._order.popleft()
            self.tail = sha256(self.tail + self.heights.pop(key).to_bytes(8, "big") + key).digest()
