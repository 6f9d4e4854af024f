"""Frames over a simulated slow link, in simulated time."""

import asyncio
import random
from collections import deque

import pytest

from edgenode.cluster.links.framing import TICK_S, FrameStream
from edgenode.cluster.links.lanes import Lane, LaneQueues, QueuedMessage, Reassembly
from edgenode.errors import ClusterError
from edgenode.wire import peer_pb2 as wire
from tests.clock import Clock

BYTES_PER_S, ROUND_TRIP_S, STEP_S = 16_000, 0.6, 0.025


def message(content, **fields):
    return QueuedMessage(wire.Frame(consensus=[content]).SerializeToString(), **fields)


class SharedUplink:
    """One sender's streams to three peers. What it sends queues for the one uplink, without limit."""

    def __init__(self, clock):
        self.clock, self.sent_bytes, self.arrivals = clock, 0, {}
        self.near, self.far = [FrameStream(clock) for _ in range(3)], [FrameStream(clock) for _ in range(3)]
        self._free_at, self._steps, self._up, self._down = 0.0, 0, deque(), deque()
        self._writers = [
            asyncio.create_task(sender.keep_writing(lambda frame, path=path, to=to: path(to, frame)))
            for near, far in zip(self.near, self.far, strict=True)
            for sender, path, to in ((near, self._send_up, far), (far, self._send_down, near))
        ]

    async def _send_up(self, to, frame):
        self.sent_bytes += len(frame)
        self._free_at = max(self._free_at, self.clock()) + len(frame) / BYTES_PER_S
        self._up.append((self._free_at + ROUND_TRIP_S / 2, to, frame))

    async def _send_down(self, to, frame):
        self._down.append((self.clock() + ROUND_TRIP_S / 2, to, frame))

    async def run(self, seconds):
        for _ in range(round(seconds / STEP_S)):
            await self.clock.advance(STEP_S)
            for path in (self._up, self._down):
                while path and path[0][0] <= self.clock():
                    _, to, frame = path.popleft()
                    for content in (each for read in to.read(frame) for each in read.consensus):
                        self.arrivals.setdefault(content, []).append(self.clock())
            self._steps += 1
            for stream in (*self.near, *self.far) if self._steps % round(TICK_S / STEP_S) == 0 else ():
                stream.tick(False)


def on_the_uplink(test):
    def run():
        async def scenario():
            link = SharedUplink(clock)
            # As after a hello, the round trip of an empty link is known.
            for stream in link.near * 2:
                stream.probe()
                await link.run(1)
            await test(link, clock)
            for writer in link._writers:
                writer.cancel()
            await clock.advance(0)

        clock = Clock()
        clock.run(scenario())

    return run


@on_the_uplink
async def test_a_photo_that_is_sent_again_and_again_crosses_once_and_at_the_links_speed(link, clock):
    photo, started = random.Random(0).randbytes(44_000), clock()
    while len(link.arrivals.get(photo, ())) < 1:
        for stream in link.near:
            stream.send(Lane.PHOTOS, message(photo, key=photo))
        await link.run(0.25)
    await link.run(20)
    assert len(link.arrivals[photo]) == 3 and link.sent_bytes < 1.02 * 3 * len(photo)
    assert link.arrivals[photo][-1] - started < 3 * len(photo) / BYTES_PER_S + 1.5 * ROUND_TRIP_S


@on_the_uplink
async def test_votes_and_photos_overtake_a_long_transfer_and_nobody_seems_silent(link, clock):
    for stream in link.near:
        stream.send(Lane.BACKGROUND, message(bytes(2_000_000)))
    for turn in range(30):
        vote, sent_at = b"vote %d" % turn, clock()
        link.near[turn % 3].send(Lane.URGENT, message(vote))
        await link.run(2)
        assert link.arrivals[vote][0] - sent_at < ROUND_TRIP_S + 0.8
        assert max(stream.silence_s for stream in link.near) < 1.5
    assert link.sent_bytes > 0.95 * 60 * BYTES_PER_S
    for stream in link.near:
        stream.send(Lane.PHOTOS, message(photo := bytes(16_000)))
    await link.run(6)
    assert len(link.arrivals[photo]) == 3


@on_the_uplink
async def test_an_idle_link_sends_nothing_and_a_dead_peer_shows_once_it_owes_a_frame(link, clock):
    link.near[0].send(Lane.URGENT, message(b"vote"))
    await link.run(2)
    before = link.sent_bytes
    await link.run(10)
    assert (link.sent_bytes, link.near[0].silence_s) == (before, 0)
    link.near[0].send(Lane.URGENT, message(b"lost"))
    await clock.advance(0)
    link._up.clear()
    await link.run(3)
    assert link.near[0].silence_s >= 2.75


@pytest.mark.parametrize("seed", range(30))
def test_each_lane_delivers_whole_and_in_order_what_was_not_withdrawn(seed):
    rng, queues, reassembly = random.Random(seed), LaneQueues(), Reassembly()
    sent, received, withdrawn = {lane: [] for lane in Lane}, [], set()
    for number in range(400):
        if number < 60:
            lane = rng.choice(list(Lane))
            content = bytes([lane, number]) + rng.randbytes(rng.choice([0, 50, 3000, 9000]))
            sent[lane].append(content)
            assert queues.put(lane, message(content, key=content))
            if rng.random() < 0.2 and (victim := rng.choice(sent[lane])) not in received:
                queues.withdraw(victim)
                withdrawn.add(victim)
        lane = Lane.URGENT if queues.bytes[Lane.URGENT] else queues.next_bulk_lane()
        if lane is not None:
            frame = wire.Frame.FromString(queues.take(lane, rng.choice([700, 2700]), 0).content)
            whole = filter(None, map(reassembly.add, frame.fragments))
            received += [
                each for read in (*map(wire.Frame.FromString, whole), frame) for each in read.consensus
            ]
    assert not any(queues.bytes.values())
    for lane, contents in sent.items():
        assert [each for each in received if each[0] == lane] == [
            each for each in contents if each not in withdrawn
        ]


@pytest.mark.parametrize("fragment", [{"content": b"x"}, {"size": 2**31}, {"lane": 9, "size": 5}])
def test_a_fragment_that_no_honest_peer_sends_is_refused(fragment):
    with pytest.raises(ClusterError):
        Reassembly().add(wire.Fragment(**fragment))


@on_the_uplink
async def test_a_link_that_has_just_stalled_is_given_longer_for_a_while(link, clock):
    stream = link.near[0]
    assert stream.patience_s < 2.75
    link._free_at = clock() + 1.5
    stream.send(Lane.URGENT, message(b"a vote that TCP has to send again"))
    await link.run(3)
    assert 4 < stream.patience_s <= 10
    await clock.advance(600)
    assert stream.patience_s < 2.75
