import numpy as np
import pytest
import safetensors.numpy

from edgenode.errors import DataError
from edgenode.learning.weights import decode, encode
from tests.learning.support import weights

START = weights([60, 80])


@pytest.mark.parametrize("size", [1, 1024, 70_001])
def test_int8_is_within_half_a_step_of_each_block(size):
    update = weights(np.random.default_rng(0).normal(size=size) * np.where(np.arange(size) < 1024, 100, 1))
    content = b"".join(encode(update, compress=True))
    restored, compressed = decode(content)
    error = np.abs(restored.parameters - update.parameters)
    for block in (slice(1024), slice(1024, None)):
        assert error[block].max(initial=0) <= np.abs(update.parameters[block]).max(initial=0) / 253
    assert compressed and len(content) < size * 1.01 + 500


@pytest.mark.parametrize(
    "spoil",
    [{"parameters": np.zeros(2)}, {"counters": np.zeros((1, 1), np.int64)}, {"codes": np.zeros(2, np.int8)}],
)
def test_files_of_the_wrong_form_are_refused(spoil):
    for content in (safetensors.numpy.save(START.arrays | spoil), b"", b"".join(encode(START))[:-1]):
        with pytest.raises(DataError):
            decode(content)
