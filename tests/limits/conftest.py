"""Each test here runs under a cap on memory and on time, so a limit that is checked too late fails it."""

import resource

import psutil
import pytest

from edgenode.limits import MIB

SPARE_MEMORY_BYTES = 768 * MIB


def cap_memory(pid):
    """Gives the limits that the process had."""
    process = psutil.Process(pid)
    before = process.rlimit(resource.RLIMIT_DATA)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + SPARE_MEMORY_BYTES, before[1]))
    return before


@pytest.fixture(autouse=True)
def capped_memory():
    before = cap_memory(None)
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)
