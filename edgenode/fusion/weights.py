"""Weighted averaging over whichever nodes answered (Kumazawa et al. 2024, equations 2, 4 and 5)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion.combine import Probabilities, normalized

Floats = NDArray[np.float32]

# No weight is zero, so that any subset of nodes has an answer.
WEIGHT_MIN = 1e-6
_PROBABILITY_MIN = 1e-7


def logits(answers: Probabilities) -> Floats:
    """Equal to a model's logits up to a constant for each image, which no softmax sees."""
    logarithms: Floats = np.log(np.maximum(answers, np.float32(_PROBABILITY_MIN)))
    return logarithms


def softmax(scores: NDArray[np.floating]) -> Probabilities:
    return normalized(np.exp(scores - scores.max(axis=-1, keepdims=True)))


def weighted_mean(weights: Floats, answers: Probabilities) -> Probabilities:
    """`weights` is shaped (nodes,) or (nodes, classes)."""
    return normalized(np.einsum("n,nic->ic" if weights.ndim == 1 else "nc,nic->ic", weights, answers))


def accuracy_weights(accuracies: NDArray[np.floating], temperature: float) -> Floats:
    """Equation 5."""
    weights: Floats = np.maximum(softmax(accuracies / temperature), np.float32(WEIGHT_MIN))
    return weights


@dataclass(frozen=True, eq=False)
class Weights:
    # One row for each model: a number, or a number for each class.
    values: Floats
    # Set for the Super Learner, which sums logits: what the weights of any subset are scaled to add up to.
    logit_scale: float | None = None
    # Set for accuracy weights.
    temperature: float | None = None

    def fuse(self, rows: NDArray[np.intp], answers: Probabilities) -> Probabilities:
        """`rows` says whose answer each one is."""
        values = self.values[rows]
        if self.logit_scale is None:
            return weighted_mean(values, answers)
        shares = values * np.float32(self.logit_scale / values.sum())
        return softmax(np.einsum("n,nic->ic", shares, logits(answers)))
