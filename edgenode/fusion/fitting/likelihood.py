"""Maximum likelihood for a softmax over a weighted sum of scores, by Newton's method."""

from collections.abc import Callable

import numpy as np

from edgenode.fusion.fitting.outputs import Float64s, Labels, chunks
from edgenode.fusion.weights import Float32s, softmax

# Gives the scores of a range of images, shaped (terms, images, classes), so that few are held at once.
ChunkScorer = Callable[[slice], Float32s]

_STEPS_MAX = 25
# A Newton step that promises less log-likelihood than this is within the noise of the sample.
_GAIN_MIN = 0.01


def mix(weights: Float64s, scores: Float32s) -> Float32s:
    return softmax(np.einsum("t,tic->ic", weights.astype(np.float32), scores))


def maximize(scores: ChunkScorer, labels: Labels, prior: Float64s, lowest: float = -np.inf) -> Float64s:
    """The weights, none below `lowest`. Each has a unit normal prior about `prior`."""

    def measure(weights: Float64s) -> tuple[float, Float64s, Float64s]:
        gradient, hessian = weights - prior, np.eye(len(prior))
        loss = float(gradient @ gradient) / 2
        for images in chunks(len(labels)):
            terms, wanted = scores(images), labels[images]
            rows = np.arange(len(wanted))
            probabilities = mix(weights, terms)
            centred = terms - np.einsum("tic,ic->ti", terms, probabilities)[..., None]
            loss -= float(np.log(probabilities[rows, wanted].astype(np.float64) + 1e-40).sum())
            gradient -= centred[:, rows, wanted].sum(axis=1)
            spread = (centred * np.sqrt(probabilities)).reshape(len(prior), -1)
            hessian += spread @ spread.T
        return loss, gradient, hessian

    weights, reach = prior, 1.0
    loss, gradient, hessian = measure(weights)
    for _ in range(_STEPS_MAX):
        free = (weights > lowest) | (gradient < 0)
        step = np.zeros_like(weights)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        if reach * (step @ gradient) < _GAIN_MIN:
            break
        trial = np.maximum(weights - reach * step, lowest)
        measured = measure(trial)
        if measured[0] < loss:
            weights, (loss, gradient, hessian), reach = trial, measured, min(1.0, 2 * reach)
        else:
            reach /= 4
    return weights
