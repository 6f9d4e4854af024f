import numpy as np

from edgenode.fusion.cascade import CascadeRun
from edgenode.fusion.plan import CascadePlan, FittedCascade, Stage

CLASSES = ("a", "b", "c")


def cascade(*stages, guards=None, weights=(1, 1, 1, 1)):
    return FittedCascade(CascadePlan(("me", "x", "y", "z"), weights, stages, guards or {}), CLASSES)


def rows(*values):
    return np.array(values, np.float32)


def test_only_images_that_are_neither_sure_nor_hopeless_go_on():
    policy = cascade(Stage(1, "margin", 0.5, give_up=0.4), Stage(2))
    run = CascadeRun(policy, "me", rows([0.8, 0.1, 0.1], [0.5, 0.4, 0.1], [0.35, 0.33, 0.32]))
    assert (run.active.tolist(), run.wanted()) == ([1], 2)
    run.absorb({"x": rows([0.3, 0.4, 0.3]), "y": rows([0.3, 0.4, 0.3])})
    assert (run.wanted(), run.node_counts.tolist()) == (0, [1, 3, 1])


def test_a_stage_that_is_short_of_answers_does_not_end_the_run():
    run = CascadeRun(cascade(Stage(1, "top", 0.9), Stage(2)), "me", rows([0.5, 0.4, 0.1]))
    run.absorb({"x": rows([0.5, 0.4, 0.1])})
    assert run.wanted()
    run.absorb({"z": rows([0.5, 0.4, 0.1])})
    assert not run.wanted()


def test_unknown_peers_are_asked_last_and_the_largest_first():
    costs = {"small": 1, "z": 5, "large": 9, "x": 2}
    assert cascade(Stage(1)).order(costs, turn=0) == ["x", "z", "large", "small"]


def test_a_guard_sends_a_hint_of_its_class_to_the_plain_mean_of_all():
    policy = cascade(Stage(1), Stage(3), guards={"c": 0.05}, weights=(100, 1, 1, 1))
    run = CascadeRun(policy, "me", rows([0.9, 0.04, 0.06], [0.9, 0.06, 0.04], [0.1, 0.1, 0.8]))
    assert run.active.tolist() == [0]
    run.absorb({name: rows([0.1, 0.1, 0.8]) for name in "xyz"})
    assert run.fused.argmax(axis=1).tolist() == [2, 0, 2]
