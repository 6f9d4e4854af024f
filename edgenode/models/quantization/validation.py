"""How far a quantized model is from its float original, in answers and in time. Losses are in points."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgenode.images.dataset import Indices
from edgenode.images.preprocess import Pixels
from edgenode.models.graphs import Array, GraphRunner
from edgenode.models.inspection import accuracy
from edgenode.models.quantization.altered_images import altered

_ALTERED_MIN_IMAGES = 192
_UNLABELLED_MARGIN = 1.5
_SCREEN_IMAGES = 24
_SCREEN_MARGIN_POINTS = 10
_TIMING_ROUNDS_MIN = 8
_TIMING_MIN_S = 0.25


@dataclass(frozen=True)
class Comparison:
    """How a quantized model's answers differ from the float model's on the same images."""

    images: int
    # The share of images on which both models name the same class.
    agreement: float
    estimated_loss: float
    # The estimate with a margin for chance, on the images or on altered copies, whichever is worse.
    cautious_loss: float
    # These two need labels.
    accuracy: float | None = None
    measured_loss: float | None = None

    @property
    def worst_loss(self) -> float:
        return max(self.cautious_loss, self.measured_loss or 0.0)


def expected_losses(reference: Array, answers: Array) -> Array:
    """For each image, the chance of being right that is given up, if the float model's probabilities hold.

    A flipped near-tie costs little, and a confident answer overturned costs nearly all.
    """
    kept = np.take_along_axis(reference, answers.argmax(axis=1)[:, None], axis=1)[:, 0]
    return np.asarray(100 * (reference.max(axis=1) - kept), np.float64)


def divergence(reference: Array, answers: Array) -> float:
    """The mean squared Hellinger distance. It needs few images, because it moves before any answer does."""
    return float(np.square(np.sqrt(reference) - np.sqrt(answers)).sum(axis=1).mean())


def smooth_loss(reference: Array, answers: Array) -> float:
    """The estimated loss again, from how far the two leading classes move rather than from the few that swap.

    For small noise on margins that are evenly spread near zero, the two have the same expected value.
    """
    leading = np.argsort(-reference, axis=1)[:, :2]
    before, after = (np.take_along_axis(each, leading, axis=1) + 1e-30 for each in (reference, answers))
    after *= before.sum(axis=1, keepdims=True) / after.sum(axis=1, keepdims=True)
    return 100 * divergence(before, after)


def compare(reference: Array, answers: Array, labels: Indices | None = None) -> Comparison:
    losses = expected_losses(reference, answers)
    before, after = reference.argmax(axis=1), answers.argmax(axis=1)
    cautious = float(losses.mean() + losses.std() / np.sqrt(len(losses)))
    comparison = Comparison(len(losses), float(np.mean(before == after)), float(losses.mean()), cautious)
    if labels is None:
        return comparison
    lost = 100 * int(np.sum(before == labels) - np.sum(after == labels)) / len(labels)
    return replace(comparison, accuracy=accuracy(answers, labels), measured_loss=lost)


class Validator:
    """Compares quantized candidates with their float original, on held-out images and altered copies."""

    def __init__(self, original: GraphRunner, images: Pixels, labels: Indices | None, budget: float) -> None:
        self._original, self._images, self._labels, self._budget = original, images, labels, budget
        count = max(_ALTERED_MIN_IMAGES, len(images) // 2)
        self._altered = altered(images[np.arange(count) % len(images)], seed=1)
        self._reference = original.one_by_one(images)
        self._altered_reference = original.one_by_one(self._altered)
        self.float_accuracy = None if labels is None else accuracy(self._reference, labels)

    def validate(self, candidate: GraphRunner) -> Comparison:
        """A candidate that has collapsed is judged on the first few images alone."""
        first = candidate.one_by_one(self._images[:_SCREEN_IMAGES])
        screened = compare(self._reference[:_SCREEN_IMAGES], first)
        if screened.estimated_loss > self._budget + _SCREEN_MARGIN_POINTS:
            return screened
        answers, altered_answers = candidate.one_by_one(self._images), candidate.one_by_one(self._altered)
        comparison = compare(self._reference, answers, self._labels)
        losses = [comparison.cautious_loss, compare(self._altered_reference, altered_answers).cautious_loss]
        if self._labels is None:
            # With nothing measured to back it, a count of a few flips must not pass a recipe by luck.
            losses.append(_UNLABELLED_MARGIN * smooth_loss(self._altered_reference, altered_answers))
        return replace(comparison, cautious_loss=max(losses))

    def latencies_ms(self, candidate: GraphRunner) -> tuple[float, float]:
        return time_both_ms(self._original, candidate, self._images[:1])


def time_both_ms(
    first: Callable[[Pixels], object], second: Callable[[Pixels], object], batch: Pixels
) -> tuple[float, float]:
    """Each one's least CPU time on this thread. They take turns, so that a busy machine slows both alike."""
    times: tuple[list[float], list[float]] = ([], [])
    began = time.thread_time()
    while len(times[0]) < _TIMING_ROUNDS_MIN or time.thread_time() - began < _TIMING_MIN_S:
        for run, seconds in zip((first, second), times, strict=True):
            started = time.thread_time()
            run(batch)
            seconds.append(time.thread_time() - started)
    return 1000 * min(times[0]), 1000 * min(times[1])
