"""Files of arrays, and the chunks that they travel in."""

import asyncio
import contextlib

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from edgenode import limits
from edgenode.errors import DataError
from edgenode.learning import array_file, chunks

ARRAYS = st.dictionaries(
    st.text("abc", min_size=1),
    st_numpy.arrays(
        st.sampled_from(["i8", "f4", "i2", "i1", "u1"]), st_numpy.array_shapes(min_side=0, max_side=3)
    ),
    max_size=4,
)


def described(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@given(ARRAYS)
def test_the_safetensors_package_reads_our_files_and_we_read_its(arrays):
    assert described(array_file.read(safetensors.numpy.save(arrays))) == described(arrays)
    strided = {name: array.T[::-1] for name, array in arrays.items()}
    assert described(safetensors.numpy.load(b"".join(array_file.write(strided)))) == described(strided)


@given(ARRAYS, st.data())
def test_a_damaged_file_is_refused_or_lies_within_its_bytes(arrays, data):
    content = bytearray().join(array_file.write(arrays))
    start = data.draw(st.integers(0, len(content) - 1))
    content[start : start + data.draw(st.integers(0, 3))] = data.draw(
        st.binary(max_size=3) | st.sampled_from([b"-1", b"1e999", b"[]", b"null", b'"', b"9" * 30])
    )
    with contextlib.suppress(DataError):
        held = sum(array.nbytes for array in array_file.read(content).values())
        assert 8 + int.from_bytes(content[:8], "little") + held == len(content)


def test_arrays_are_neither_copied_to_be_written_nor_to_be_read():
    values = np.arange(4, dtype=np.float32)
    parts = array_file.write({"values": values})
    content = b"".join(parts)
    assert np.shares_memory(parts[-1], values)
    assert np.shares_memory(array_file.read(content)["values"], np.frombuffer(content, np.uint8))


@given(st.lists(st.binary(max_size=20), max_size=5))
def test_parts_of_any_sizes_travel_in_full_chunks(parts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "TRAINING_CHUNK_BYTES", 7)
        first, *rest = chunks.split(parts)
    assert all(len(chunk.content) == 7 for chunk in rest[:-1])

    async def read():
        return rest.pop(0)

    assert asyncio.run(chunks.receive_whole(first, read, 100)) == b"".join(parts)
