"""The one reader and writer of weights, uploads and checkpoints: safetensors, without copying the arrays.

The safetensors package copies a file twice to write it and once to read it, and holds the GIL meanwhile.
"""

import json
import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgenode.errors import DataError
from edgenode.learning.config import unknown

Arrays = dict[str, NDArray[Any]]
FileContent = bytes | bytearray | memoryview | mmap.mmap
# A file's content, in order.
FileParts = list[memoryview]

_TYPES = {"F64": "<f8", "I64": "<i8", "F32": "<f4", "I16": "<i2", "I8": "i1", "U8": "u1"}
_TYPE_NAMES = {np.dtype(dtype): name for name, dtype in _TYPES.items()}
_LENGTH_BYTES = 8
_METADATA = "__metadata__"
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
HEADER_MAX_BYTES = 4096


def write(arrays: Arrays, metadata: dict[str, str] | None = None) -> FileParts:
    """The parts share the arrays' memory."""
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    parts, end = [], 0
    # The widest first, so that each is aligned.
    for name, array in sorted(arrays.items(), key=lambda entry: -entry[1].itemsize):
        start, end = end, end + array.nbytes
        header[name] = {"dtype": _TYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": (start, end)}
        parts.append(array.ravel().view(np.uint8).data)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return [memoryview(len(text).to_bytes(_LENGTH_BYTES, "little") + text), *parts]


def read_metadata(content: FileContent) -> dict[str, str]:
    """For a file of this machine's own. It reads nothing else, so it works on a newer release's too."""
    try:
        return dict(_split_header(content, len(content))[0][_METADATA])
    except _MALFORMED:
        raise DataError("It is not a safetensors file with metadata.") from None


def read(content: FileContent, from_peer: bool = True) -> Arrays:
    """The arrays share the content's memory. A peer's file must have a short header, and no metadata."""
    try:
        header, rest = _split_header(content, HEADER_MAX_BYTES if from_peer else len(content))
        if (metadata := header.pop(_METADATA, None)) and from_peer:
            raise unknown(f"the metadata {min(metadata)!r:.70}")
        arrays, start = {}, 0
        for name, entry in sorted(header.items(), key=lambda entry: entry[1]["data_offsets"]):
            if entry["dtype"] not in _TYPES:
                raise unknown(f"the array type {entry['dtype']!r:.70}")
            dtype = np.dtype(_TYPES[entry["dtype"]])
            end = start + math.prod(map(int, entry["shape"])) * dtype.itemsize
            if end < start or entry["data_offsets"] != [start, end]:
                raise ValueError
            arrays[name], start = rest[start:end].view(dtype).reshape(entry["shape"]), end
        if start != len(rest):
            raise ValueError
    except _MALFORMED:
        raise DataError("It is not a safetensors file.") from None
    return arrays


def check(arrays: Arrays, /, **expected: tuple[type, int]) -> None:
    """There must be just these arrays, each of its type and number of dimensions."""
    for name in arrays.keys() - expected.keys():
        raise unknown(f"the array {name!r:.70}")
    for name, (dtype, ndim) in expected.items():
        if name not in arrays or arrays[name].dtype != dtype or arrays[name].ndim != ndim:
            raise DataError(f"It has no {ndim}-dimensional {np.dtype(dtype).name} array of {name}.")


def _split_header(content: FileContent, max_bytes: int) -> tuple[Any, NDArray[np.uint8]]:
    end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    if end > min(max_bytes, len(content)):
        raise ValueError
    return json.loads(bytes(content[_LENGTH_BYTES:end])), np.frombuffer(content, np.uint8)[end:]
