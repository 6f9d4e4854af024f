"""A Merkle tree. Leaves and branches hash apart, and a node with no sibling moves up unchanged."""

from collections.abc import Sequence
from hashlib import sha256


class Tree:
    def __init__(self, leaves: Sequence[bytes]) -> None:
        level = [_leaf(leaf) for leaf in leaves]
        self._levels = []
        while len(level) > 1:
            self._levels.append(level)
            paired = [_branch(level[left], level[left + 1]) for left in range(0, len(level) - 1, 2)]
            level = paired + level[2 * len(paired) :]
        self.root = level[0] if level else bytes(32)

    def path(self, index: int) -> bytes:
        siblings = []
        for level in self._levels:
            if index ^ 1 < len(level):
                siblings.append(level[index ^ 1])
            index //= 2
        return b"".join(siblings)


def proves(root: bytes, count: int, index: int, leaf: bytes, path: bytes) -> bool:
    if index >= count:
        return False
    node, used = _leaf(leaf), 0
    while count > 1:
        if index ^ 1 < count:
            sibling = path[used : used + 32]
            node = _branch(sibling, node) if index & 1 else _branch(node, sibling)
            used += 32
        index, count = index // 2, (count + 1) // 2
    return node == root and used == len(path)


def _leaf(content: bytes) -> bytes:
    return sha256(b"\0" + content).digest()


def _branch(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()
