from tests.consensus.simulator.world import BEHAVIOURS, run


def test_the_promises_hold_over_a_sample_of_seeds():
    seen = sum((run(seed) for seed in range(1, 200)), run(0))
    exercised = [
        "blocks decided after a view change",
        "blocks decided unanimously",
        "crashes",
        "decisions for liars",
        "hosts: LyingJoiner",
        "joiners promoted",
        "liars caught signing twice",
        "membership changes",
        "messages rejected",
        "old epochs forked",
        "runs on real signatures",
        "runs on slow links",
        "runs that ended with f liars, f > 0",
        "voters that left",
        "snapshots installed",
        *(f"hosts: {behaviour.__name__}" for behaviour in BEHAVIOURS),
    ]
    assert [event for event in exercised if not seen[event]] == []


def test_a_seed_replays_exactly():
    assert run(1236) == run(1236)
