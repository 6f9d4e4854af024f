"""Dividing a node's model and its memory, so that no member's requests crowd out another's."""

from collections import Counter
from collections.abc import Iterable

from edgenode import limits


class FairTurns:
    """Gives the next turn to whoever has used the least time. Time not used is not saved up."""

    def __init__(self) -> None:
        self._used_ms: dict[str, int] = {}
        self._least_ms = 0

    def choose(self, waiting: Iterable[str]) -> str:
        name = min(waiting, key=self._used)
        self._least_ms = self._used_ms[name] = self._used(name)
        return name

    def charge(self, name: str, elapsed_ms: int) -> None:
        self._used_ms[name] = self._used(name) + max(1, elapsed_ms)

    def _used(self, name: str) -> int:
        return max(self._used_ms.get(name, 0), self._least_ms)


class Holdings:
    """How many of one origin's images each member has waiting, and their bytes."""

    def __init__(self) -> None:
        self._images: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def add(self, member: str, images: list[bytes], sign: int = 1) -> None:
        self._images[member] += sign * len(images)
        self._bytes[member] += sign * sum(map(len, images))

    def room_for(self, member: str) -> tuple[int, int]:
        """In images and bytes. A member may hold half of what the others leave, and one group in any case."""
        return (
            _room(self._images, member, limits.ORIGIN_PENDING_MAX_REQUESTS, limits.GROUP_MAX_REQUESTS),
            _room(self._bytes, member, limits.ORIGIN_PENDING_MAX_BYTES, limits.GROUP_MAX_IMAGE_BYTES),
        )

    def largest_if_full(self) -> str | None:
        """The member that holds most of whatever is past its limit."""
        if self._images.total() > limits.ORIGIN_PENDING_MAX_REQUESTS:
            return self._images.most_common(1)[0][0]
        return (
            self._bytes.most_common(1)[0][0]
            if self._bytes.total() > limits.ORIGIN_PENDING_MAX_BYTES
            else None
        )


def _room(held: Counter[str], member: str, most: int, least: int) -> int:
    return max((most - held.total() + held[member]) // 2, least) - held[member]
