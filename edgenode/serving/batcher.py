"""The model's queue. A free model takes what is queued, from each caller in turn, and never waits for more."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgenode.errors import DeadlineError, EdgenodeError, OverloadedError, UnavailableError
from edgenode.serving.served_model import Scores, ServedModel

# One turn at the model, after which the next caller has one.
_TURN_S = 0.01
# Work this short is done on the event loop, once a turn: with a thread, the two would spend longer trading the GIL.
_INLINE_S = 0.002
# Work that would wait longer than this share of its timeout is refused at once, and not run too late.
_WAIT_SHARE = 0.5


@dataclass(slots=True)
class _Job:
    served: ServedModel
    images: Sequence[bytes]
    tta: bool
    deadline: float
    future: asyncio.Future[Scores]
    taken: int = 0
    parts: list[Scores] = field(default_factory=list)


@dataclass(slots=True)
class _Lane:
    jobs: deque[_Job] = field(default_factory=deque)
    images: int = 0


class Batcher:
    def __init__(self) -> None:
        self.images_run = 0
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[Hashable, _Lane] = {}
        self._changed = threading.Condition(threading.Lock())
        self._busy = self._ran_inline = False
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)
        self._thread.start()

    def submit(
        self, caller: Hashable, served: ServedModel, images: Sequence[bytes], tta: bool, deadline: float
    ) -> asyncio.Future[Scores]:
        """The job keeps `served`, so a change of model fails no request."""
        job = _Job(served, images, tta, deadline, self._loop.create_future())
        idle = not (self._lanes or self._busy or self._ran_inline)
        brief = len(images) * served.model.seconds_per_image < _INLINE_S and not tta
        if idle and brief and all(map(served.geometry.is_exact, images)):
            self._ran_inline = True
            self._loop.call_soon(setattr, self, "_ran_inline", False)
            self.images_run += len(images)
            _settle([(job, _score(served, images, tta))])
            return job.future
        with self._changed:
            lane = self._lanes.get(caller) or _Lane()
            # Callers take turns, so from each lane at most as many images go first as wait in this one.
            ahead = sum(min(each.images, lane.images) for each in self._lanes.values())
            if ahead * served.seconds_per_image > _WAIT_SHARE * (deadline - time.monotonic()) > 0:
                job.future.set_exception(
                    OverloadedError("The queue would outlast the timeout: send fewer at a time.")
                )
                return job.future
            lane.jobs.append(job)
            lane.images += len(images)
            self._lanes[caller] = lane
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
                self._changed.wait_for(lambda: self._lanes or self._closed)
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
    ) -> tuple[list[tuple[_Job, Sequence[bytes]]], list[tuple[_Job, Scores | EdgenodeError]]]:
        """Slices of the next caller's jobs that can share a batch, and its jobs that are no longer wanted."""
        caller = next(iter(self._lanes))
        lane = self._lanes.pop(caller)
        first, now = lane.jobs[0], time.monotonic()
        room = max(1, int(_TURN_S / first.served.seconds_per_image))
        turn: list[tuple[_Job, Sequence[bytes]]] = []
        dropped: list[tuple[_Job, Scores | EdgenodeError]] = []
        while lane.jobs and room and (job := lane.jobs[0]).served is first.served and job.tta == first.tta:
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
            lane.images -= len(images)
            if job.taken == len(job.images):
                lane.jobs.popleft()
        if lane.jobs:
            self._lanes[caller] = lane
        return turn, dropped

    def _run(self, turn: list[tuple[_Job, Sequence[bytes]]]) -> list[tuple[_Job, Scores | EdgenodeError]]:
        served, tta = turn[0][0].served, turn[0][0].tta
        batch = [image for _, images in turn for image in images]
        started = time.monotonic()
        scores = _score(served, batch, tta)
        # Capped, so that one pause of the whole process does not make the model look slow for long.
        sample_s = min((time.monotonic() - started) / len(batch), 3 * served.seconds_per_image)
        served.seconds_per_image += (sample_s - served.seconds_per_image) / 8
        self.images_run += len(batch)
        if isinstance(scores, EdgenodeError):
            return [(job, scores) for job, _ in turn]
        finished: list[tuple[_Job, Scores | EdgenodeError]] = []
        start = 0
        for job, images in turn:
            end = start + len(images)
            shift = job.taken - end
            unreadable = {
                place + shift: error for place, error in scores.unreadable.items() if start <= place < end
            }
            job.parts.append(Scores(scores.probabilities[start:end], unreadable))
            if job.taken == len(job.images):
                finished.append((job, _joined(job.parts)))
            start = end
        return finished


def _score(served: ServedModel, images: Sequence[bytes], tta: bool) -> Scores | EdgenodeError:
    try:
        scores = served.score(images, tta)
    except Exception as error:  # The queue has to outlive whatever one batch does.
        return UnavailableError(f"The node's model failed: {error}")
    if not np.isfinite(scores.probabilities).all():
        return UnavailableError("The node's model gave something other than probabilities.")
    return scores


def _joined(parts: list[Scores]) -> Scores:
    if len(parts) == 1:
        return parts[0]
    unreadable = {place: error for part in parts for place, error in part.unreadable.items()}
    return Scores(np.concatenate([part.probabilities for part in parts]), unreadable)


def _settle(finished: list[tuple[_Job, Scores | EdgenodeError]]) -> None:
    for job, outcome in finished:
        if job.future.done():
            continue
        if isinstance(outcome, Scores):
            job.future.set_result(outcome)
        else:
            job.future.set_exception(outcome)
