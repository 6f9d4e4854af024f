import re

import pytest

from edgenode.consensus import agreement, committee
from edgenode.consensus.chain import Chain
from edgenode.consensus.effects import EffectBuffer
from tests.consensus.simulator.liars import BEHAVIOURS
from tests.consensus.simulator.world import run


def test_the_promises_hold_over_a_sample_of_seeds():
    seen = sum((run(seed) for seed in range(1, 200)), run(0))
    exercised = [
        "blocks decided after a view change",
        "crashes",
        "liars caught signing twice",
        "membership changes",
        "messages rejected",
        "runs on Ed25519",
        "snapshots installed",
        *(f"hosts: {behaviour.__name__}" for behaviour in BEHAVIOURS),
    ]
    assert [event for event in exercised if not seen[event]] == []


def test_a_seed_replays_exactly():
    assert run(1236) == run(1236)


def quorum_one_too_small(patch):
    sound = committee.quorum_size
    patch.setattr(committee, "quorum_size", lambda voters: max(1, sound(voters) - 1))


def prepared_block_ignored(patch):
    patch.setattr(agreement, "highest_prepared", lambda view_changes: None)


def sent_before_stored(patch):
    patch.setattr(EffectBuffer, "send_after_store", EffectBuffer.send)


def too_few_votes(patch):
    patch.setattr(Chain, "has_quorum", lambda chain, votes: votes >= max(1, chain.committee.quorum - 1))


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (quorum_one_too_small, "decided another block"),
        (prepared_block_ignored, "decided another block"),
        (sent_before_stored, "signed (twice|something its disk does not know)"),
        (too_few_votes, r"was decided on \d+ votes"),
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_is_named(plant, complaint, monkeypatch):
    plant(monkeypatch)
    assert any(re.search(rf"{complaint}.* with seed {seed}\.", failure_of(seed)) for seed in range(1000))


def failure_of(seed):
    try:
        run(seed)
    except AssertionError as failure:
        return str(failure)
    return ""
