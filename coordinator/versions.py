"""The model as learners fetch it: whole, or as the compressed changes since a recent version."""

import secrets
from collections import deque

from edgenode.learning import parcels
from edgenode.learning.array_file import Pieces
from edgenode.learning.weights import Weights, decode, encode

# A compressed change is a quarter of the model, so a fourth one would save nothing.
_CHANGES_KEPT = 3


class Versions:
    def __init__(self, weights: Weights, compress: bool) -> None:
        self._compress = compress
        # Each with the version that it applies to.
        self._changes: deque[tuple[bytes, list[bytes]]] = deque(maxlen=_CHANGES_KEPT)
        self._publish(weights)

    def advance(self, change: Weights) -> Weights:
        """With compression the coordinator too takes the rounded change, so that all hold the same bits."""
        if self._compress:
            content = encode(change, compress=True)
            self._changes.append((self.current, _serialized(content)))
            change, _ = decode(bytearray().join(content))
        weights = self._published[0].after(change)
        self._publish(weights)
        return weights

    def parcels_since(self, version: bytes) -> list[bytes]:
        changes = list(self._changes)
        for index, (start, _) in enumerate(changes):
            if start == version:
                return [parcel for _, change in changes[index:] for parcel in change]
        weights, whole = self._published
        if not whole:
            whole += _serialized(encode(weights))
        return whole

    def _publish(self, weights: Weights) -> None:
        # One pair, because the service's thread fills in the parcels when a learner first needs them.
        self._published = (weights, list[bytes]())
        self.current = secrets.token_bytes(16)


def _serialized(content: Pieces) -> list[bytes]:
    """Once, for all learners."""
    return [parcel.SerializeToString() for parcel in parcels.split(content)]
