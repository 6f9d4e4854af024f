"""The RPCs of training, and files as streams of chunks."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from edgenode import limits
from edgenode.cluster.rpc import declare
from edgenode.errors import DataError, UnavailableError
from edgenode.learning.config import check_fields_known
from edgenode.membership import NODE
from edgenode.wire import training_pb2 as wire

ENLIST = declare(wire.DESCRIPTOR, "Training.Enlist", NODE)
FETCH_WEIGHTS = declare(wire.DESCRIPTOR, "Training.FetchWeights", NODE)
SUBMIT = declare(wire.DESCRIPTOR, "Training.Submit", NODE)
UPLOAD = declare(wire.DESCRIPTOR, "Edge.Upload", NODE)

# A call's `read`. Its iterator would keep each chunk alive while it waits for the next.
ReadChunk = Callable[[], Awaitable[Any]]


def size_of(parts: Sequence[memoryview]) -> int:
    return sum(map(len, parts))


def split(parts: Sequence[memoryview], report: wire.TaskReport | None = None) -> Iterator[wire.FileChunk]:
    """The one file that `parts` make up."""
    size, left = size_of(parts), deque(parts)
    yield wire.FileChunk(size=size, report=report)
    for _ in range(0, size, limits.TRAINING_CHUNK_BYTES):
        taken, room = [], limits.TRAINING_CHUNK_BYTES
        while left and room:
            part = left.popleft()
            if len(part) > room:
                left.appendleft(part[room:])
            taken.append(part[:room])
            room -= len(taken[-1])
        yield wire.FileChunk(content=b"".join(taken))


async def receive(first: wire.FileChunk, read: ReadChunk, write: Callable[..., Any], max_bytes: int) -> None:
    """Reads the one file that `first` announces."""
    check_fields_known(first)
    if first.size > max_bytes:
        raise DataError(f"{first.size:,} bytes are past the limit of {max_bytes:,} for this task.")
    missing = first.size
    while missing:
        if not (chunk := await read()):
            raise UnavailableError("The file broke off: send it again.")
        check_fields_known(chunk)
        if not 0 < len(content := chunk.content) <= missing:
            raise DataError("The file is not of the size that was announced.")
        write(content)
        missing -= len(content)
        # Or every waiting transfer would hold a chunk.
        del chunk, content


async def receive_whole(first: wire.FileChunk, read: ReadChunk, max_bytes: int) -> memoryview:
    # numpy, because its large arrays are neither cleared nor faulted in page by page. An idle learner has none.
    import numpy as np

    whole, filled = np.empty(first.size if first.size <= max_bytes else 0, np.uint8).data, 0

    def write(content: bytes) -> None:
        nonlocal filled
        whole[filled : filled + len(content)] = content
        filled += len(content)

    await receive(first, read, write, max_bytes)
    return whole
