"""Greedy Policy Search for test-time augmentation (Kumazawa et al. 2024, sections II-B and IV-A)."""

from collections.abc import Callable, Sequence

import numpy as np

from edgenode.fusion.weights import Float32s

POLICY_COUNT = 10
# How many images each round runs, and how many candidates go on to the next. Running every candidate on
# every image would take six times as long, and most are plainly bad after a few dozen.
_ROUNDS = ((64, 60), (256, 24), (1000, POLICY_COUNT))
_LIKELIHOOD_MIN = 1e-6

# Runs these candidates on this range of images. Gives the probability of each image's label, shaped
# (candidates, images).
ViewScorer = Callable[[Sequence[int], range], Float32s]


def images_needed(image_count: int) -> int:
    return min(image_count, _ROUNDS[-1][0])


def views_needed(candidate_count: int, image_count: int) -> int:
    """How many views `search` has a model run."""
    total, start = 0, 0
    for images, kept in _ROUNDS:
        end = min(images, image_count)
        total += candidate_count * (end - start)
        start, candidate_count = end, min(kept, candidate_count)
    return total


def search(score_views: ViewScorer, candidate_count: int, unaugmented: Float32s) -> list[int]:
    """The best candidates, first pick first. `unaugmented` is what `score_views` would give for the bare images."""
    candidates = np.arange(candidate_count)
    likelihoods = np.empty((candidate_count, 0), np.float32)
    for images, kept in _ROUNDS:
        fresh = range(likelihoods.shape[1], min(images, len(unaugmented)))
        if fresh:
            likelihoods = np.concatenate([likelihoods, score_views(candidates.tolist(), fresh)], axis=1)
        if kept > POLICY_COUNT:
            # Judged beside the bare image, since a view is useful for what it adds, not for what it is alone.
            beside = _score((likelihoods + unaugmented[: likelihoods.shape[1]]) / 2)
            best = np.argsort(-beside, kind="stable")[:kept]
            candidates, likelihoods = candidates[best], likelihoods[best]
    return [int(candidates[at]) for at in _greedy(likelihoods)]


def _greedy(likelihoods: Float32s) -> list[int]:
    """Keep adding the candidate that most raises the log-likelihood of the mean so far."""
    chosen: list[int] = []
    while len(chosen) < min(POLICY_COUNT, len(likelihoods)):
        scores = _score((likelihoods[chosen].sum(axis=0) + likelihoods) / (len(chosen) + 1))
        scores[chosen] = -np.inf
        chosen.append(int(scores.argmax()))
    return chosen


def _score(likelihoods: Float32s) -> Float32s:
    scores: Float32s = np.log(np.maximum(likelihoods, _LIKELIHOOD_MIN)).mean(axis=1)
    return scores
