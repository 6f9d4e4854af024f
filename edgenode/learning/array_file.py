"""Arrays in the safetensors format, without copying them.

The safetensors package copies a file twice to write it and once to read it, and holds the GIL meanwhile.
"""

import json
import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgenode.errors import DataError

Arrays = dict[str, NDArray[Any]]
FileContent = bytes | bytearray | memoryview | mmap.mmap
# A file's content, in order.
FileParts = list[memoryview]

_TYPES = {"I64": "<i8", "F32": "<f4", "I16": "<i2", "I8": "i1", "U8": "u1"}
_TYPE_NAMES = {np.dtype(dtype): name for name, dtype in _TYPES.items()}
_LENGTH_BYTES = 8
HEADER_MAX_BYTES = 4096


def write(arrays: Arrays, metadata: dict[str, str] | None = None) -> FileParts:
    """The parts share the arrays' memory."""
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    parts, end = [], 0
    # The widest first, so that each is aligned.
    for name, array in sorted(arrays.items(), key=lambda entry: -entry[1].itemsize):
        start, end = end, end + array.nbytes
        header[name] = {"dtype": _TYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": (start, end)}
        parts.append(array.ravel().view(np.uint8).data)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return [memoryview(len(text).to_bytes(_LENGTH_BYTES, "little") + text), *parts]


def read(content: FileContent) -> Arrays:
    """The arrays share the content's memory. It is for files from peers, which have no metadata."""
    whole = np.frombuffer(content, np.uint8)
    header_bytes = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    try:
        if header_bytes > HEADER_MAX_BYTES:
            raise ValueError
        header = json.loads(whole[_LENGTH_BYTES:header_bytes].tobytes())
        arrays, rest = {}, whole[header_bytes:]
        for name, entry in sorted(header.items(), key=lambda entry: entry[1]["data_offsets"]):
            dtype, start = np.dtype(_TYPES[entry["dtype"]]), len(whole) - header_bytes - len(rest)
            size = math.prod(map(int, entry["shape"])) * dtype.itemsize
            if size < 0 or entry["data_offsets"] != [start, start + size]:
                raise ValueError
            arrays[name], rest = rest[:size].view(dtype).reshape(entry["shape"]), rest[size:]
        if len(rest):
            raise ValueError
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise DataError("It is not a safetensors file.") from None
    return arrays


def take(arrays: Arrays, name: str, dtype: type, ndim: int = 1) -> NDArray[Any]:
    if name not in arrays or arrays[name].dtype != dtype or arrays[name].ndim != ndim:
        raise DataError(f"It has no {ndim}-dimensional {np.dtype(dtype).name} array of {name}.")
    return arrays[name]
