"""Four voters at a 600 ms round trip, of which all but one are behind NAT and so talk through that one."""

import heapq
from collections import Counter, defaultdict
from itertools import count

import pytest

from edgenode import limits
from edgenode.consensus.chain import ProtocolParameters
from edgenode.consensus.replica import Replica, SavedState
from tests.consensus import clusters
from tests.consensus.replica_group import ReplicaGroup

UPLINK_BYTES_PER_MS, PHOTO_MS = 16, 8000


class SlowGroup(ReplicaGroup):
    """Reminders wait behind a photo. Everything else shares the sender's uplink, and goes first."""

    def __init__(self, hub):
        super().__init__()
        self.hub, self.on_the_way, self.order = hub, [], count()
        self.uplink_free_at, self.photo_done_at = defaultdict(int), defaultdict(int)
        self.passes = self.hold
        for voter, replica in enumerate(self.replicas):
            for peer, name in enumerate(self.names):
                replica.peers.set_round_trip(name, self.round_trip_ms(voter, peer))
        self.run(60_000)
        self.sent.clear()

    def round_trip_ms(self, *ends):
        return 600 if self.hub in ends else 1200

    def hold(self, sender, receiver, message):
        sent_at = max(self.now, self.uplink_free_at[sender]) + message.ByteSize() // UPLINK_BYTES_PER_MS
        self.uplink_free_at[sender] = sent_at
        if message.HasField("requests"):
            self.photo_done_at[sender, receiver] = self.now + PHOTO_MS
        if message.WhichOneof("kind") in ("requests", "reminder"):
            sent_at = max(sent_at, self.photo_done_at[sender, receiver])
        due_at = sent_at + self.round_trip_ms(sender, receiver) // 2
        heapq.heappush(self.on_the_way, (due_at, next(self.order), sender, receiver, message))

    def run(self, milliseconds):
        end = self.now + milliseconds
        while self.now < end:
            self.wait(min([end, *(each[0] for each in self.on_the_way[:1])], default=end) - self.now)
            while self.on_the_way and self.on_the_way[0][0] <= self.now:
                *_, sender, receiver, message = heapq.heappop(self.on_the_way)
                self.replicas[receiver].receive(self.now, self.names[sender], message.SerializeToString())
            self.settle()

    def wait(self, milliseconds):
        """No further than the next timer, which may put an earlier message on its way."""
        self.now = max(self.now + 1, min(self.now + milliseconds, *(each.wake_at for each in self.replicas)))


@pytest.mark.parametrize("origin", range(3))
@pytest.mark.parametrize("hub", range(2))
def test_a_photo_takes_the_fast_path_with_every_vote_and_nothing_is_sent_twice(hub, origin):
    group = SlowGroup(hub)
    for done, request_id in enumerate("ab"):
        group.submit(origin, request_id)
        group.run(PHOTO_MS + 5 * 600 + 400)
        assert len(group.decided[origin]) == done + 1
    group.run(60_000)
    assert [len(each.counted) for each in group.decisions(3)] == [4, 4]
    copies = Counter(
        (sender, receiver, message.SerializeToString())
        for sender, receiver, message in group.sent
        if message.WhichOneof("kind") not in ("reminder", "heartbeat")
    )
    assert set(copies.values()) == {1}
    kinds = {message.WhichOneof("kind") for *_, message in group.sent}
    assert kinds <= {"requests", "reminder", "vote", "sealed", "proposal", "statement", "relay", "heartbeat"}
    assert all(relay.quorum.unanimous for *_, relay in group.messages("relay"))
    group.sent.clear()
    group.run(3_600_000)
    assert group.sent == []


def test_liars_cannot_lengthen_the_timers():
    group = ReplicaGroup(7)
    replica = group.replicas[0]
    for name, milliseconds in zip(group.names[1:], [10**6, 10**6, 10, 20, 30, 40], strict=True):
        replica.peers.set_round_trip(name, milliseconds)
    assert replica.timeouts.round_trip_ms == 40
    replica.set_reachable("node-3", False)
    assert replica.timeouts.round_trip_ms == limits.ROUND_TRIP_MAX_MS


def test_a_founder_that_lies_cannot_lengthen_a_newcomers_timers():
    known = founding = clusters.founding(1)
    for name in clusters.names(4)[1:]:
        known = clusters.amended(known, add=name)
    newcomer = Replica(founding, clusters.identity("node-3"), SavedState(), ProtocolParameters(), known)
    for name, milliseconds in zip(clusters.names(3), [10**6, 10, 20], strict=True):
        newcomer.peers.set_round_trip(name, milliseconds)
        newcomer.set_reachable(name, True)
    assert newcomer.timeouts.round_trip_ms == 20


@pytest.mark.parametrize("voters_hear", [True, False])
def test_images_are_withdrawn_once_they_are_sealed_or_have_expired(voters_hear):
    group = ReplicaGroup()
    group.passes = lambda _, receiver, message: voters_hear and receiver != 3
    group.submit(1, "a")
    assert group.withdrawn == []
    group.now += limits.VOTE_WINDOW_MS if voters_hear else 10**9
    group.settle()
    sent = {message.SerializeToString() for *_, message in group.sent if message.HasField("requests")}
    assert group.withdrawn == list(sent)
