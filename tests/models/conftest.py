import os
from pathlib import Path

import pytest


@pytest.fixture
def test_data():
    """The folder of photos and reference models that the repository does not hold. Hub tests need it too."""
    if "EDGENODE_TEST_DATA" not in os.environ:
        pytest.skip("EDGENODE_TEST_DATA is not set")
    return Path(os.environ["EDGENODE_TEST_DATA"])
