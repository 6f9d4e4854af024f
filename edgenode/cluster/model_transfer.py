"""A model file as a stream of chunks, checked by digest."""

import hashlib
from collections.abc import Iterator

from edgenode import limits
from edgenode.errors import ModelError
from edgenode.wire.admin_pb2 import ModelChunk

_CHUNK_BYTES = limits.MIB


def chunks(content: bytes, new_classes: bool = False) -> Iterator[ModelChunk]:
    yield ModelChunk(size=len(content), sha256=hashlib.sha256(content).digest(), new_classes=new_classes)
    for start in range(0, len(content), _CHUNK_BYTES):
        yield ModelChunk(content=content[start : start + _CHUNK_BYTES])


class ModelReceiver:
    """Puts a model file together from its chunks, and checks its size and digest."""

    def __init__(self) -> None:
        self.first: ModelChunk | None = None
        self._content = bytearray()

    def add(self, chunk: ModelChunk) -> None:
        self.first = self.first or chunk
        limits.check_bytes(self.first.size, limits.MODEL_MAX_BYTES, "The model", ModelError)
        self._content += chunk.content
        if len(self._content) > self.first.size:
            raise ModelError("The model is longer than its first chunk says.")

    def content(self) -> bytes:
        if self.first is None or hashlib.sha256(self._content).digest() != self.first.sha256:
            raise ModelError("The model did not arrive whole: send it again.")
        return bytes(self._content)
