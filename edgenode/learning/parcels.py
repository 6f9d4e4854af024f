"""The RPCs of training, and files as streams of parcels."""

from collections.abc import AsyncIterator, Callable, Iterator

from edgenode import limits
from edgenode.cluster.rpc import declare
from edgenode.errors import DataError, UnavailableError
from edgenode.membership import NODE
from edgenode.wire import training_pb2 as wire

ENLIST = declare(wire.DESCRIPTOR, "Training.Enlist", NODE)
FETCH_WEIGHTS = declare(wire.DESCRIPTOR, "Training.FetchWeights", NODE)
SUBMIT = declare(wire.DESCRIPTOR, "Training.Submit", NODE)
UPLOAD = declare(wire.DESCRIPTOR, "Edge.Upload", NODE)


def split(content: bytes, report: wire.TaskReport | None = None) -> Iterator[wire.Parcel]:
    yield wire.Parcel(size=len(content), report=report)
    for start in range(0, len(content), limits.PARCEL_BYTES):
        yield wire.Parcel(content=content[start : start + limits.PARCEL_BYTES])


async def receive(
    first: wire.Parcel, rest: AsyncIterator[wire.Parcel], write: Callable[[bytes], object], max_bytes: int
) -> None:
    """Reads the one file that `first` announces."""
    if first.size > max_bytes:
        raise DataError(f"{first.size:,} bytes are past the limit of {max_bytes:,} for this task.")
    missing = first.size
    while missing:
        parcel = await anext(rest, None)
        if parcel is None:
            raise UnavailableError("The file broke off: send it again.")
        content = parcel.content
        if not 0 < len(content) <= missing:
            raise DataError("The file is not of the size that was announced.")
        write(content)
        missing -= len(content)
