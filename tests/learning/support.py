"""What the tests of learners and of the coordinator share."""

from importlib.util import find_spec

import numpy as np
import pytest

from edgenode.learning.weights import ModelWeights

# Field 99, set to 1.
UNKNOWN_FIELD = b"\x98\x06\x01"
# Without torch, the tests that need it are still collected, so that each is counted as skipped.
HAS_TORCH = find_spec("torch") is not None
needs_torch = pytest.mark.skipif(not HAS_TORCH, reason="torch is missing: install the train extra")


def weights(parameters, mean=0.0, variance=1.0, counter=5):
    floats = (np.array(each, np.float32) for each in (parameters, [mean], [variance]))
    return ModelWeights(*floats, np.array([counter], np.int64))
