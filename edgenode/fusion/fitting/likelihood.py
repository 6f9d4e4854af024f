"""Maximum likelihood for a softmax over a weighted sum of scores, by Newton's method."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from edgenode.fusion.fitting.outputs import Labels
from edgenode.fusion.weights import Floats, softmax

Doubles = NDArray[np.float64]
# Gives the scores of a range of images, shaped (terms, images, classes), so that few are held at once.
Scores = Callable[[slice], Floats]

_STEPS_MAX = 25
_CHUNK_IMAGES = 256
# A Newton step that promises less log-likelihood than this is within the noise of the sample.
_GAIN_MIN = 0.01


def chunks(image_count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_IMAGES) for start in range(0, image_count, _CHUNK_IMAGES))


def mix(weights: Doubles, scores: Floats) -> Floats:
    return softmax(np.einsum("t,tic->ic", weights.astype(np.float32), scores))


def maximize(scores: Scores, labels: Labels, prior: Doubles, lowest: float = -np.inf) -> Doubles:
    """The weights, none below `lowest`. Each has a unit normal prior about `prior`."""

    def measure(weights: Doubles) -> tuple[float, Doubles, Doubles]:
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
