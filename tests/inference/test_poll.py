"""Asking peers, with stand-in links and an event loop whose time the test moves."""

import asyncio
from collections import deque
from types import SimpleNamespace

import numpy as np

from edgenode.inference.poll import Poll
from edgenode.tasks.classification import Classification
from edgenode.wire import peer_pb2 as wire
from tests.clock import Clock

SERVED = SimpleNamespace(task=Classification(), classes=("a", "b"), classes_digest=b"ab")


class FakeLink:
    def __init__(self, name):
        self.name, self.up, self.latency_s, self.discarded = name, True, 0.0, 0
        self.profile, self.asked = wire.Profile(), None
        self.round_trip_s = 0.0

    def transfer_s(self, size):
        return 0.0

    def ask(self, ask_id, serialized, deadline, on_answer):
        if self.up:
            self.asked, self.on_answer = wire.Frame.FromString(serialized).asks[0], on_answer
        return self.up

    def answer(self, row=(0.25, 0.75), **fields):
        self.on_answer(wire.Answer(probabilities=np.array(row, "<f4").tobytes(), **fields))


def with_links(test):
    def run():
        clock, links = Clock(), [FakeLink(name) for name in "pqrs"]

        def start(wanted, timeout_s=10, unreadable=()):
            poll = Poll(1, SERVED, [b"image"], False, deque(links), wanted, clock() + timeout_s, clock)
            return asyncio.ensure_future(poll.result(unreadable))

        clock.run(test(start, links, clock))

    return run


def asked(links):
    return "".join(link.name for link in links if link.asked)


async def outcome(result, clock):
    await clock.advance(0)
    answers, missing = result.result()
    return "".join(answers), "".join(missing)


@with_links
async def test_only_the_wanted_peers_are_asked_and_answers_keep_their_order(start, links, clock):
    result = start(2)
    assert links[0].asked.timeout_ms == 10_000
    links[1].answer()
    links[0].answer((1, 0))
    assert await outcome(result, clock) == ("pq", "")
    assert asked(links) == "pq" and result.result()[0]["p"].tolist() == [[1, 0]]


@with_links
async def test_a_peer_that_is_down_breaks_or_talks_nonsense_is_replaced_at_once(start, links, clock):
    links[0].up = False
    result = start(1)
    links[1].on_answer(None)
    links[2].answer((2, -1))
    links[3].answer()
    assert await outcome(result, clock) == ("s", "pqr")
    assert [link.discarded for link in links] == [0, 0, 1, 0]


@with_links
async def test_a_spare_is_asked_once_a_peer_is_slower_than_usual_and_either_may_answer(start, links, clock):
    links[0].latency_s = 0.5
    result = start(1)
    await clock.advance(2.2)
    assert asked(links) == "p"
    await clock.advance(0.1)
    assert asked(links) == "pq"
    links[0].answer()
    assert await outcome(result, clock) == ("p", "q")


@with_links
async def test_with_no_spare_a_silent_peer_is_awaited_until_the_deadline(start, links, clock):
    result = start(4, timeout_s=3)
    for link in links[1:]:
        link.answer()
    await clock.advance(2.9)
    assert not result.done()
    await clock.advance(0.2)
    assert await outcome(result, clock) == ("qrs", "p")
    links[0].answer()


@with_links
async def test_a_peer_may_give_up_only_on_an_image_that_the_origin_could_not_read(start, links, clock):
    for unreadable, expected in (((), ("", "p")), ((0,), ("p", ""))):
        result = start(1, unreadable=unreadable)
        links[0].answer(unreadable=[0])
        assert await outcome(result, clock) == expected
