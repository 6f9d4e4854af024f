"""Individualized model selection: the origin improves its answer from peers more confident than itself.

Papaioannou, Mygdalis and Pitas 2024, section 3.1. Shapes are as in `combine`.
"""

import numpy as np

from edgenode.fusion import combine
from edgenode.fusion.combine import FusionRule, Probabilities, normalized


def mean(answers: Probabilities) -> Probabilities:
    """Equation 2: for each class, the mean of the peers that give it more than the origin does."""
    higher = answers > answers[0]
    count = higher.sum(axis=0)
    return normalized(np.where(count > 0, (answers * higher).sum(axis=0) / np.maximum(count, 1), answers[0]))


def median(answers: Probabilities) -> Probabilities:
    """Equation 3: the same with the median."""
    count = (answers > answers[0]).sum(axis=0, keepdims=True)
    descending = -np.sort(-answers, axis=0)
    # Where no peer is higher, the first value in this order is the origin's own.
    upper = np.take_along_axis(descending, np.maximum(count - 1, 0) // 2, axis=0)
    lower = np.take_along_axis(descending, count // 2, axis=0)
    return normalized((upper + lower)[0])


def vote(answers: Probabilities) -> Probabilities:
    """Equation 1: the commonest label among the peers whose top probability is above the origin's."""
    confidence = answers.max(axis=2, keepdims=True)
    surer = confidence > confidence[0]
    improved: Probabilities = np.where(surer.any(axis=0), combine.vote(answers, surer), answers[0])
    return improved


IMSP_RULES: dict[str, FusionRule] = {"mean": mean, "median": median, "vote": vote}
