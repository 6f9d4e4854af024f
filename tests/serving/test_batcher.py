"""The model's queue, with a stand-in model that runs one batch each time it is let go."""

import asyncio
import queue
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from edgenode.errors import DeadlineError, ImageError, OverloadedError, UnavailableError
from edgenode.serving.batcher import Batcher, ModelOutput
from tests.clock import Clock
from tests.images.files import encoded, noise


class SteppedModel:
    """An image is one byte, which is also its prediction. A turn has room for two, and takes 8 ms."""

    def __init__(self, clock):
        self.seconds_per_image = 0.004
        self.model = SimpleNamespace(seconds_per_image=0.004)
        self.geometry = SimpleNamespace(is_exact=lambda image: False)
        self._clock, self._batches, self._go = clock, queue.Queue(), threading.Semaphore(0)

    def score(self, images, tta):
        self._batches.put(b"".join(images))
        assert self._go.acquire(timeout=60)
        self._clock.now += 0.004 * len(images)
        if b"!" in images:
            raise RuntimeError("out of memory")
        unreadable = {place: ImageError("no image") for place, image in enumerate(images) if image == b"?"}
        return ModelOutput(np.array([[image[0]] for image in images], np.float32), unreadable)

    def running(self):
        return self._batches.get(timeout=60)

    def finish(self, batches=1):
        self._go.release(batches)


def with_batcher(test):
    async def scenario():
        clock = Clock()
        model = SteppedModel(clock)
        with closing(Batcher(clock)) as batcher:

            def submit(caller, letters, timeout_s=60):
                images = [bytes([each]) for each in letters]
                return batcher.submit(caller, model, images, False, clock() + timeout_s, is_own=True)

            # The model is kept busy, so that the test's own images queue up.
            submit("first", b"0")
            assert model.running() == b"0"
            try:
                await test(submit, model, clock)
            finally:
                model.finish(100)

    return lambda: asyncio.run(scenario())


def letters(output):
    return bytes(output.predictions[:, 0].astype(np.uint8))


@with_batcher
async def test_callers_take_turns_and_each_gets_its_own_rows(submit, model, clock):
    long, short, joined = submit("busy", b"abc?e"), submit("quiet", b"x"), submit("quiet", b"y")
    model.finish(5)
    assert [model.running() for _ in range(4)] == [b"ab", b"xy", b"c?", b"e"]
    assert [letters(await each) for each in (long, short, joined)] == [b"abc?e", b"x", b"y"]
    assert list((await long).unreadable) == [3]


@with_batcher
async def test_an_image_that_is_past_its_deadline_is_not_run(submit, model, clock):
    late, timely = submit("caller", b"a", timeout_s=1), submit("caller", b"b", timeout_s=3)
    clock.now += 2
    model.finish(2)
    assert model.running() == b"b"
    assert letters(await timely) == b"b"
    with pytest.raises(DeadlineError):
        await late


@with_batcher
async def test_a_caller_whose_own_queue_would_outlast_its_timeout_is_refused_and_no_other(
    submit, model, clock
):
    submit("flood", b"a" * 150)
    with pytest.raises(OverloadedError):
        submit("flood", b"b", timeout_s=1).result()
    other = submit("other", b"c", timeout_s=1)
    model.finish(3)
    assert letters(await other) == b"c"


@with_batcher
async def test_a_failing_batch_fails_its_callers_and_the_queue_goes_on(submit, model, clock):
    failing, after = submit("one", b"!"), submit("two", b"a")
    model.finish(3)
    with pytest.raises(UnavailableError, match="out of memory"):
        await failing
    assert letters(await after) == b"a"


def test_what_another_origin_sends_reaches_the_model_only_if_it_is_plain():
    plain, png = b"P6\n1 1\n255\nrgb", encoded(noise(1, 1))

    async def scenario():
        clock = Clock()
        model = SteppedModel(clock)
        with closing(Batcher(clock)) as batcher:
            answer = batcher.submit("peer", model, [png, plain], False, clock() + 60)
            assert model.running() == plain
            model.finish()
            await asyncio.gather(answer, return_exceptions=True)

    asyncio.run(scenario())
