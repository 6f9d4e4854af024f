import re

import pytest

from tests.consensus.simulator.faults import FAULTS
from tests.consensus.simulator.world import run


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught_and_its_seed_is_named(name, monkeypatch):
    plant, complaint, behaviours = FAULTS[name]
    plant(monkeypatch)
    failures = ((seed, failure_of(seed, behaviours)) for seed in range(2000))
    assert any(re.search(rf"({complaint}).* with seed {seed}\.", failure) for seed, failure in failures)


def failure_of(seed, behaviours):
    try:
        run(seed, behaviours)
    except AssertionError as failure:
        return str(failure)
    return ""
