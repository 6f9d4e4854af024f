"""Keeping each class's recall: an image in which a class at risk shows at all goes to the whole ensemble."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion.fitting.loss import Judge
from edgenode.fusion.fitting.outputs import Labels
from edgenode.fusion.fitting.replay import Outcome, replay
from edgenode.fusion.plan import FittedCascade, Plan, Stage
from edgenode.fusion.weights import Floats, weighted_mean

# With fewer examples than this, a class's recall cannot be measured, so the class is always guarded.
EXAMPLES_MIN = 20
# So is a class with less than this part of an even share: losing it would hardly show in the accuracy.
_RARE_SHARE = 0.1
_CAUTIOUS_LEVEL = 0.05
# New examples will be fainter than the faintest of a few, so a cautious guard is set this far below it.
_CAUTIOUS_FACTOR = 0.5
_ROUNDS_MAX = 6
# A guard aims at this share of the tolerance, so that one more round is seldom needed.
_AIM = 0.7


def scarce_classes(judge: Judge) -> NDArray[np.intp]:
    return np.flatnonzero(judge.examples < max(EXAMPLES_MIN, _RARE_SHARE * judge.examples.mean()))


def protect(judge: Judge, plan: Plan, recall_tolerance: float) -> tuple[Plan, Outcome] | None:
    """The plan with the guards that it needs to lose at most `recall_tolerance` points of any class."""
    outputs = judge.outputs
    origin = outputs.names.index(plan.nodes[0])
    guards = {}
    for label in scarce_classes(judge):
        levels = _levels(judge, plan, label, _found(judge, label))
        guards[outputs.classes[label]] = min(_CAUTIOUS_LEVEL, _CAUTIOUS_FACTOR * float(levels.min(initial=1)))
    for _ in range(_ROUNDS_MAX):
        guarded = _with_guards(plan, guards)
        outcome = replay(FittedCascade(guarded, outputs.classes), outputs, origin)
        losses = judge.recall_losses(outcome.labels)
        at_risk = np.flatnonzero(losses > recall_tolerance / 100 + 1e-9)
        if not len(at_risk):
            return guarded, outcome
        for label in at_risk:
            lost = np.flatnonzero((outputs.ensemble_labels == label) & (outcome.labels != label))
            # The images in which the class shows most are won back first.
            left_lost = _AIM * recall_tolerance / 100 / losses[label]
            levels = _levels(judge, plan, label, lost)
            level = np.quantile(levels, left_lost, method="lower") if len(lost) else 0.0
            guards[outputs.classes[label]] = 0.99 * float(level)
    return None


def _found(judge: Judge, label: np.intp) -> Labels:
    """The examples of a class that the whole ensemble finds."""
    outputs = judge.outputs
    return np.flatnonzero((outputs.ensemble_labels == label) & (outputs.targets == label))


def _levels(judge: Judge, plan: Plan, label: np.intp, images: Labels) -> Floats:
    """For each image, the highest guard that keeps it from stopping with another label."""
    rows = np.array([judge.outputs.names.index(name) for name in plan.nodes])
    answers, weights = judge.outputs.answers[rows[:, None], images], np.array(plan.weights, np.float32)
    levels, count = np.ones(len(images), np.float32), 0
    for stage in plan.stages:
        count += stage.size
        fused = weighted_mean(weights[:count], answers[:count])
        second, first = np.sort(fused, axis=1)[:, -2:].T
        lost = stage.stops(first, second) & (fused[:, label] < first)
        levels[lost] = np.minimum(levels, fused[:, label])[lost]
    return levels


def _with_guards(plan: Plan, guards: dict[str, float]) -> Plan:
    unasked = len(plan.nodes) - len(plan.relied_on)
    stages = (*plan.stages, Stage(unasked)) if guards and unasked else plan.stages
    return replace(plan, stages=stages, guards=dict(guards))
