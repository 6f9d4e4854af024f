"""How much accuracy and recall a cascade loses against the plain mean, on images that it has not seen.

Counting right and wrong labels is too noisy for that: on 5,000 images its standard error is as large as a
tolerance of 0.3 points. So each label is scored by the probability that it is right, given what all the
models said. docs/calibration.md has the reasoning and how often the bound held.
"""

from dataclasses import dataclass

import numpy as np

from edgenode.fusion import combine, likelihood
from edgenode.fusion.likelihood import Doubles
from edgenode.fusion.outputs import Labels, Outputs
from edgenode.fusion.weighting import (
    UNLABELLED_TEMPERATURE,
    are_unequal,
    cautious_temperature,
    estimated_accuracies,
)
from edgenode.fusion.weights import Floats, accuracy_weights, logits, weighted_mean

# One-sided 95% confidence.
_Z = 1.645
# With the same confidence, something not seen in n images has a rate below this over n.
_UNSEEN = 3.0
# The posterior mixes the four `_pools`. A pool of models is less sure than it is right, which hides losses,
# so with no labels to measure that by, it is the weighted geometric mean raised to the power 1.5.
_UNLABELLED_MIXTURE = (0.0, 0.0, 1.5, 0.0)


@dataclass(frozen=True)
class Loss:
    """Shares of all images. A negative loss is a gain."""

    expected: float
    # From the labels themselves; without labels, the expected loss.
    counted: float
    # What the loss on new images stays below, with 95% confidence.
    bound: float
    # The bound, less the allowance for kinds of image that the sample may lack.
    sampled_bound: float


class Judge:
    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.accuracies = estimated_accuracies(outputs)
        self.unequal = are_unequal(self.accuracies)
        # With labels, the mixture below finds out how far to trust sharp weights.
        sharp = outputs.labels is not None
        temperature = UNLABELLED_TEMPERATURE if sharp else cautious_temperature(self.accuracies)
        weights = accuracy_weights(self.accuracies, temperature)
        self._images = np.arange(outputs.image_count)
        parts = list(likelihood.chunks(outputs.image_count))
        scores = np.concatenate([_pools(weights, outputs.answers[:, part]) for part in parts], axis=1)
        mixture, self._covariance = np.array(_UNLABELLED_MIXTURE), np.zeros((4, 4))
        if outputs.labels is not None:
            mixture, self._covariance = likelihood.maximize(
                lambda images: scores[:, images], outputs.labels, mixture
            )
        # The probability that each class is each image's true one.
        self.posterior = likelihood.mix(mixture, scores)
        scores -= np.einsum("tic,ic->ti", scores, self.posterior)[..., None]
        # Its derivative by each weight of the mixture, which carries their uncertainty into a bound.
        self._slopes = np.multiply(scores, self.posterior, out=scores)
        likeliest = self.posterior.argmax(axis=1) if outputs.labels is None else outputs.labels
        self.examples = np.bincount(likeliest, minlength=len(outputs.classes))
        if outputs.labels is None:
            # A hard class wins fewer images than it has. The cap is for a rare one, whose summed
            # probability is mostly the faint doubt in every other image.
            expected = self.posterior.sum(axis=0).round().astype(np.intp)
            self.examples = np.clip(expected, self.examples, 2 * self.examples)

    def loss(self, labels: Labels) -> Loss:
        images, reference, truth = self._images, self.outputs.ensemble_labels, self.outputs.labels
        losses = self.posterior[images, reference] - self.posterior[images, labels]
        slope = (self._slopes[:, images, reference] - self._slopes[:, images, labels]).mean(axis=1)
        expected = float(losses.mean())
        margin = _Z * float(np.sqrt(losses.var() / len(images) + slope @ self._covariance @ slope))
        counted = expected
        if truth is not None:
            misses = (reference == truth).astype(np.float32) - (labels == truth)
            counted = float(misses.mean())
            if self.unequal:
                # Among unequal models a cascade changes many labels and banks on the net gain, which
                # magnifies any error in the posterior. So the margin is that of the labels alone.
                margin = max(margin, _Z * float(misses.std() / np.sqrt(len(images))))
        # The posterior is a model and can be wrong, so the labels overrule it when they show a greater loss.
        worse = max(expected, counted)
        return Loss(expected, counted, worse + float(np.hypot(margin, _UNSEEN / len(images))), worse + margin)

    def recall_losses(self, labels: Labels) -> Doubles:
        """For each class, the greater of its counted loss of recall and the bound on its expected one."""
        reference, truth = self.outputs.ensemble_labels, self.outputs.labels
        changed = np.flatnonzero(labels != reference)
        classes = np.concatenate([reference[changed], labels[changed]])
        images, signs = np.tile(changed, 2), np.repeat([1.0, -1.0], len(changed))

        def total(values: Doubles) -> Doubles:
            return np.bincount(classes, values, len(self.examples)).astype(np.float64)

        losses = signs * self.posterior[images, classes]
        lost = total(losses) + _Z * np.sqrt(total(losses**2))
        if truth is not None:
            lost = np.maximum(lost, total(signs * (truth[images] == classes)))
        shares: Doubles = np.minimum(lost / np.maximum(self.examples, 1), 1.0)
        return shares


def _pools(weights: Floats, answers: Floats) -> Floats:
    """The logarithms of the arithmetic and geometric means, weighted and plain."""
    logarithms = logits(answers)
    return np.stack(
        [
            logits(weighted_mean(weights, answers)),
            logits(combine.mean(answers)),
            np.einsum("n,nic->ic", weights, logarithms),
            logarithms.mean(axis=0),
        ]
    )
