"""How far a quantized model is from its float original, in answers and in time. Losses are in points."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgenode.images.dataset import Indices
from edgenode.images.preprocess import Pixels
from edgenode.models.graphs import Array, Runner
from edgenode.models.quantization.variants import varied

_VARIED_MIN_IMAGES = 192
_UNLABELLED_MARGIN = 1.5
_SCREEN_IMAGES = 24
_SCREEN_MARGIN_POINTS = 10
_TIMING_ROUNDS_MIN = 8
_TIMING_MIN_S = 0.25


@dataclass(frozen=True)
class Verdict:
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


def predict(run: Runner, images: Pixels) -> Array:
    return np.concatenate([run(image[None])[0] for image in images])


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


def compare(reference: Array, answers: Array, labels: Indices | None = None) -> Verdict:
    losses = expected_losses(reference, answers)
    before, after = reference.argmax(axis=1), answers.argmax(axis=1)
    accuracy = lost = None
    if labels is not None:
        accuracy = float(np.mean(after == labels))
        lost = 100 * int(np.sum(before == labels) - np.sum(after == labels)) / len(labels)
    cautious = float(losses.mean() + losses.std() / np.sqrt(len(losses)))
    return Verdict(
        len(losses), float(np.mean(before == after)), float(losses.mean()), cautious, accuracy, lost
    )


class Judge:
    def __init__(self, original: Runner, images: Pixels, labels: Indices | None, budget: float) -> None:
        self._original, self._images, self._labels, self._budget = original, images, labels, budget
        count = max(_VARIED_MIN_IMAGES, len(images) // 2)
        self._varied = varied(images[np.arange(count) % len(images)], seed=1)
        self._reference = predict(original, images)
        self._varied_reference = predict(original, self._varied)
        self.float_accuracy = compare(self._reference, self._reference, labels).accuracy

    def verdict(self, candidate: Runner) -> Verdict:
        """A candidate that has collapsed is judged on the first few images alone."""
        first = predict(candidate, self._images[:_SCREEN_IMAGES])
        screened = compare(self._reference[:_SCREEN_IMAGES], first)
        if screened.estimated_loss > self._budget + _SCREEN_MARGIN_POINTS:
            return screened
        answers, varied_answers = predict(candidate, self._images), predict(candidate, self._varied)
        verdict = compare(self._reference, answers, self._labels)
        losses = [verdict.cautious_loss, compare(self._varied_reference, varied_answers).cautious_loss]
        if self._labels is None:
            # With nothing measured to back it, a count of a few flips must not pass a recipe by luck.
            losses.append(_UNLABELLED_MARGIN * smooth_loss(self._varied_reference, varied_answers))
        return replace(verdict, cautious_loss=max(losses))

    def latencies_ms(self, candidate: Runner) -> tuple[float, float]:
        return race_ms(self._original, candidate, self._images[:1])


def race_ms(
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
