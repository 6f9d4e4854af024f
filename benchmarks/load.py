"""Measuring one server: how soon it answers, how fast, and in how much memory."""

import asyncio
import itertools
import statistics
import time
from pathlib import Path

import psutil
import uvloop

IN_FLIGHT = 32
# One for the whole run: grpc.aio does not take well to a second loop.
_LOOP = uvloop.new_event_loop()
asyncio.set_event_loop(_LOOP)
run = _LOOP.run_until_complete


def first_answer_s(ask, image, started, timeout_s=120):
    while True:
        try:
            ask(image)
            return time.monotonic() - started
        except Exception:
            if time.monotonic() - started > timeout_s:
                raise
            time.sleep(0.01)


def p50_ms(ask, images, seconds):
    """One request at a time. The first fifth warms up."""
    times, end = [], time.perf_counter() + seconds
    for image in itertools.cycle(images):
        started = time.perf_counter()
        if started > end:
            break
        ask(image)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[len(times) // 5 :])


def async_p50_ms(connect, images, seconds):
    async def measure():
        times, end = [], time.perf_counter() + seconds
        async with connect() as ask:
            for image in itertools.cycle(images):
                started = time.perf_counter()
                if started > end:
                    break
                await ask(image)
                times.append(time.perf_counter() - started)
        return 1000 * statistics.median(times[len(times) // 5 :])

    return run(measure())


def answers(connect, images):
    async def collect():
        async with connect() as ask:
            return [await ask(image) for image in images]

    return run(collect())


def per_second(connect, images, seconds, in_flight=IN_FLIGHT):
    """Separate requests, `in_flight` at a time. `connect` is an async context manager that gives `ask`."""

    async def measure():
        async with connect() as ask:
            supply, done = itertools.cycle(images), 0

            async def caller(end):
                nonlocal done
                while time.perf_counter() < end:
                    await ask(next(supply))
                    done += 1

            for length_s in (seconds / 4, seconds):
                started, done = time.perf_counter(), 0
                await asyncio.gather(*(caller(started + length_s) for _ in range(in_flight)))
            return done / (time.perf_counter() - started)

    return run(measure())


def family(pids):
    parents = [psutil.Process(pid) for pid in pids]
    return [*parents, *(child for parent in parents for child in parent.children(recursive=True))]


def memory_mb(pids):
    """Proportional set size: a page shared among processes is split among them."""
    return sum(process.memory_full_info().pss for process in family(pids)) / 1e6


def cpu_seconds(pids):
    """To the nanosecond, from the scheduler's own record of each thread."""
    paths = [
        f"/proc/{each.pid}/task/{thread.id}/schedstat" for each in family(pids) for thread in each.threads()
    ]
    return sum(int(Path(path).read_text().split()[0]) for path in paths) / 1e9
