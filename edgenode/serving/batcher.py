"""The model's queue, and the bounds on it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from edgenode import limits
from edgenode.errors import DeadlineError, EdgenodeError, ImageError, OverloadedError, UnavailableError
from edgenode.images.plain import plain_size
from edgenode.tasks.base import Predictions

if TYPE_CHECKING:
    from edgenode.serving.host import ServedModel

# One turn at the model, after which the next caller has one.
_TURN_S = 0.01
# Work this short is done on the event loop, once a turn: with a thread, the two would spend longer trading the GIL.
_INLINE_S = 0.002
# Work that would wait longer than this share of its timeout is refused at once, and not run too late.
_WAIT_SHARE = 0.5


@dataclass(slots=True)
class ModelOutput:
    """What a model made of a batch of image files: a row for each, and which could not be read."""

    predictions: Predictions
    # By place in the batch. Their rows mean nothing.
    unreadable: dict[int, ImageError] = field(default_factory=dict)


@dataclass(slots=True)
class _Submission:
    """The images of one `submit`, which may be run over several turns."""

    served: ServedModel
    images: Sequence[bytes]
    tta: bool
    is_own: bool
    deadline: float
    future: asyncio.Future[ModelOutput]
    taken: int = 0
    parts: list[ModelOutput] = field(default_factory=list)


@dataclass(slots=True)
class _CallerQueue:
    """One caller's submissions, oldest first."""

    jobs: deque[_Submission] = field(default_factory=deque)
    images: int = 0


class Batcher:
    """Runs a node's model on queued images.

    A free model takes what is there, from each caller in turn, and never waits for more.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.images_run = 0
        self._loop = asyncio.get_running_loop()
        self._queues: dict[Hashable, _CallerQueue] = {}
        self._changed = threading.Condition(threading.Lock())
        self._busy = self._ran_inline = False
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)
        self._thread.start()

    def submit(
        self,
        caller: Hashable,
        served: ServedModel,
        images: Sequence[bytes],
        tta: bool,
        deadline: float,
        *,
        is_own: bool = False,
    ) -> asyncio.Future[ModelOutput]:
        """The job keeps `served`, so a change of model fails no request.

        Only a query of the node's own may hold any kind of file. What other origins send is plain, or unreadable.
        """
        job = _Submission(served, images, tta, is_own, deadline, self._loop.create_future())
        idle = not (self._queues or self._busy or self._ran_inline)
        brief = len(images) * served.model.seconds_per_image < _INLINE_S and not tta
        if idle and brief and all(map(served.geometry.is_exact, images)):
            self._ran_inline = True
            self._loop.call_soon(setattr, self, "_ran_inline", False)
            self.images_run += len(images)
            _settle([(job, _score(served, images, tta))])
            return job.future
        with self._changed:
            queue = self._queues.get(caller) or _CallerQueue()
            # Callers take turns, so from each queue at most as many images go first as wait in this one.
            ahead = sum(min(each.images, queue.images) for each in self._queues.values())
            if ahead * served.seconds_per_image > _WAIT_SHARE * (deadline - self._clock()) > 0:
                job.future.set_exception(
                    OverloadedError("The queue would outlast the timeout: send fewer at a time.")
                )
                return job.future
            queue.jobs.append(job)
            queue.images += len(images)
            self._queues[caller] = queue
            self._changed.notify()
        return job.future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.wait_for(lambda: self._queues or self._closed)
                if self._closed:
                    return
                self._busy = True
                turn, finished = self._take_turn()
            if turn:
                finished += self._run(turn)
            if finished:
                self._loop.call_soon_threadsafe(_settle, finished)

    def _take_turn(
        self,
    ) -> tuple[
        list[tuple[_Submission, Sequence[bytes]]], list[tuple[_Submission, ModelOutput | EdgenodeError]]
    ]:
        """Slices of the next caller's jobs that can share a batch, and its jobs that are no longer wanted."""
        caller = next(iter(self._queues))
        queue = self._queues.pop(caller)
        first, now = queue.jobs[0], self._clock()
        room = max(1, int(_TURN_S / first.served.seconds_per_image))
        turn: list[tuple[_Submission, Sequence[bytes]]] = []
        dropped: list[tuple[_Submission, ModelOutput | EdgenodeError]] = []
        while queue.jobs and room and (job := queue.jobs[0]).served is first.served and job.tta == first.tta:
            if job.deadline <= now or job.future.done():
                images = job.images[job.taken :]
                dropped.append(
                    (job, DeadlineError("The model did not get to the image in time: raise the timeout."))
                )
            else:
                images = job.images[job.taken : job.taken + room]
                turn.append((job, images))
                room -= len(images)
            job.taken += len(images)
            queue.images -= len(images)
            if job.taken == len(job.images):
                queue.jobs.popleft()
        if queue.jobs:
            self._queues[caller] = queue
        return turn, dropped

    def _run(
        self, turn: list[tuple[_Submission, Sequence[bytes]]]
    ) -> list[tuple[_Submission, ModelOutput | EdgenodeError]]:
        served, tta = turn[0][0].served, turn[0][0].tta
        batch = [
            image if job.is_own or plain_size(image) else b"" for job, images in turn for image in images
        ]
        started = self._clock()
        output = _score(served, batch, tta)
        # Capped, so that one pause of the whole process does not make the model look slow for long.
        sample_s = min((self._clock() - started) / len(batch), 3 * served.seconds_per_image)
        served.seconds_per_image += (sample_s - served.seconds_per_image) / 8
        self.images_run += len(batch)
        if isinstance(output, EdgenodeError):
            return [(job, output) for job, _ in turn]
        finished: list[tuple[_Submission, ModelOutput | EdgenodeError]] = []
        start = 0
        for job, images in turn:
            end = start + len(images)
            shift = job.taken - end
            unreadable = {
                place + shift: error for place, error in output.unreadable.items() if start <= place < end
            }
            job.parts.append(ModelOutput(output.predictions[start:end], unreadable))
            if job.taken == len(job.images):
                finished.append((job, _joined(job.parts)))
            start = end
        return finished


def _score(served: ServedModel, images: Sequence[bytes], tta: bool) -> ModelOutput | EdgenodeError:
    try:
        output = served.score(images, tta)
    except Exception as error:  # The queue has to outlive whatever one batch does.
        return UnavailableError(f"The node's model failed: {error}")
    if not np.isfinite(output.predictions).all():
        return UnavailableError("The node's model gave something other than probabilities.")
    return output


def _joined(parts: list[ModelOutput]) -> ModelOutput:
    if len(parts) == 1:
        return parts[0]
    unreadable = {place: error for part in parts for place, error in part.unreadable.items()}
    return ModelOutput(np.concatenate([part.predictions for part in parts]), unreadable)


def _settle(finished: list[tuple[_Submission, ModelOutput | EdgenodeError]]) -> None:
    for job, output in finished:
        if job.future.done():
            continue
        if isinstance(output, ModelOutput):
            job.future.set_result(output)
        else:
            job.future.set_exception(output)


class Quota:
    """A bound on the images that a node holds: its own, or, given a parent, one stream's share of it."""

    def __init__(self, parent: Quota | None = None) -> None:
        self._parent = parent
        self._max_images = limits.CALLER_QUEUE_MAX_IMAGES if parent else limits.NODE_QUEUE_MAX_IMAGES
        self._max_bytes = limits.CALLER_QUEUE_MAX_BYTES if parent else limits.NODE_QUEUE_MAX_BYTES
        self.images = 0
        self._bytes = 0

    def take(self, images: int, size: int) -> None:
        if self.images + images > self._max_images or self._bytes + size > self._max_bytes:
            raise OverloadedError(
                f"The node's queue {'for one caller ' if self._parent else ''}is full, at {self._max_images:,} "
                f"images or {self._max_bytes // limits.MIB} MiB: send fewer at a time."
            )
        if self._parent:
            self._parent.take(images, size)
        self.images += images
        self._bytes += size

    def release(self, images: int, size: int) -> None:
        if self._parent:
            self._parent.release(images, size)
        self.images -= images
        self._bytes -= size
