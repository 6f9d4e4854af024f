from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgenode.fusion.cascade import CascadeRun, ParallelCascade


def test_larger_models_come_first_and_equal_ones_take_turns():
    costs = {"small": 1, "a": 5, "b": 5, "c": 5, "large": 9}
    orders = [ParallelCascade().order(costs, turn) for turn in range(30)]
    assert {(order[0], order[-1]) for order in orders} == {("large", "small")}
    assert Counter(order[1] for order in orders) == {"a": 10, "b": 10, "c": 10}


@given(st.integers(1, 9), st.integers(1, 5), st.floats(0.3, 1), st.integers(0, 2**32))
def test_a_batch_gets_what_each_image_would_get_by_the_papers_rule(nodes, parallel, threshold, seed):
    answers = np.random.default_rng(seed).dirichlet(np.full(4, 0.4), (nodes, 12)).astype(np.float32)
    run, waiting = CascadeRun(ParallelCascade(parallel, threshold), "0", answers[0]), list(range(1, nodes))
    while waiting and (wanted := run.wanted()):
        run.absorb({str(node): answers[node][run.active] for node in waiting[:wanted]})
        waiting = waiting[wanted:]
    for image in range(12):
        used, stages = 1, 1
        while used < nodes and answers[:used, image].mean(axis=0).max() < threshold:
            used, stages = min(nodes, used + parallel), stages + 1
        assert (run.node_counts[image], run.stage_counts[image]) == (used, stages)
        np.testing.assert_allclose(run.fused[image], answers[:used, image].mean(axis=0), atol=1e-6)
