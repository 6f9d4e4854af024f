"""The blocking half of a learner: its images, its copy of the model, and training. Used from one thread."""

import contextlib
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from edgenode.errors import DataError, DeadlineError
from edgenode.learning.array_file import Content, Pieces
from edgenode.learning.recipe import Lesson, Network, from_wire
from edgenode.learning.samples import Samples
from edgenode.learning.weights import Weights, decode, encode
from edgenode.models.extras import require_extra
from edgenode.settings.learner import LearnerSettings
from edgenode.wire import training_pb2 as wire

if TYPE_CHECKING:
    from edgenode.learning.student import Student

# What the drill multiplies an honest change by.
_POISON_FACTOR = np.float32(-10)


class Workshop:
    def __init__(self, settings: LearnerSettings, run: bytes, poison: bool) -> None:
        self.run = run
        self.version = b""
        self._settings, self._poison = settings, poison
        self._weights: Weights | None = None
        self._samples: Samples | None = None
        self._student: Student | None = None

    def catch_up(self, files: Sequence[Content], version: bytes) -> None:
        """Each file is the whole model, or a compressed change to the one before."""
        weights = self._weights
        for content in files:
            received, is_change = decode(content)
            weights = weights.after(received) if is_change and weights else received
        self._weights, self.version = weights, version

    def pack_images(self, task: wire.TrainingTask) -> tuple[Pieces, int]:
        samples = self._own_images(task)
        return samples.encode(), len(samples)

    def train(
        self, task: wire.TrainingTask, uploads: Sequence[Content], abandoned: threading.Event
    ) -> tuple[Pieces, int, int]:
        """The encoded change, and how many examples and devices are behind it. With no uploads, on its own."""

        def check_wanted(step: int) -> None:
            if abandoned.is_set():
                raise DeadlineError("The round has ended.")

        network, lesson = from_wire(Network, task.network), from_wire(Lesson, task.lesson)
        if self._weights is None:
            raise DataError("The coordinator sent no weights.")
        parts = _usable(uploads, network) if uploads else [self._own_images(task)]
        samples = Samples.merged(parts)
        if lesson.epochs:
            change = self._student_of(network).learn(self._weights, samples, lesson, task.seed, check_wanted)
        else:
            change = self._weights.change_to(self._weights)
        if self._poison:
            change = replace(change, parameters=change.parameters * _POISON_FACTOR)
        return encode(change, task.compress), len(samples), len(parts)

    def _own_images(self, task: wire.TrainingTask) -> Samples:
        if self._settings.data is None:
            raise DataError("This learner has no images: set learner.data in its node.toml.")
        if self._samples is None:
            self._samples = Samples.read(self._settings.data, from_wire(Network, task.network), is_share=True)
        return self._samples.for_round(task.round, task.images_max)

    def _student_of(self, network: Network) -> "Student":
        if self._student is None:
            require_extra("train", "A learner")
            import torch

            from edgenode.learning import networks
            from edgenode.learning.student import Student

            torch.set_num_threads(self._settings.threads or max(1, (os.cpu_count() or 1) - 1))
            self._student = Student(networks.build(network, self._settings.modules), network)
        return self._student


def _usable(uploads: Sequence[Content], network: Network) -> list[Samples]:
    """One device's malformed upload must not cost the others their round."""
    parts = []
    for content in uploads:
        with contextlib.suppress(DataError):
            parts.append(Samples.decode(content, network))
    if not parts:
        raise DataError("Every upload to this edge was malformed.")
    return parts
