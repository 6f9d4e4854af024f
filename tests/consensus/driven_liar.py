"""A liar that is driven by hand, and models that take time. The liar signs with no key but its own."""

from edgenode.consensus.collector import OwnRequest
from edgenode.consensus.requests import Authorization, key_of
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.replica_group import FIRE, ReplicaGroup, request_group, subject

CLIENT_TIMEOUT_MS = 10_000


def mute(group, liar):
    """Its own replica says nothing, so all that it says is in the test."""
    group.passes = lambda sender, receiver, message: sender != liar


def liars_seal(group, liar, request_id, requester=None):
    """It asks two honest voters, as any origin may, and keeps the seal."""
    requester, start = requester or group.names[liar], len(group.sent)
    asked = request_group(liar, request_id, requester=requester)
    signed = clusters.authorization(group.membership, requester, group.names[liar], asked.keys)
    requests = wire.VoteRequests(
        group=asked.content,
        images=[request_id.encode()],
        authorized_keys=signed.keys,
        authorization=signed.signature,
    )
    group.deliver(liar, [each for each in range(4) if each != liar][-2:], requests=requests)
    if isinstance(group, TimedGroup):
        group.run(2 * group.MODEL_MS)
    votes = [each.vote.vote for *_, each in group.sent[start:] if each.vote.group_digest == asked.digest]
    votes = sorted([*votes, wire.GroupVote(voter=liar, predictions=[FIRE])], key=lambda each: each.voter)
    return group.seal(liar, wire.Tally(height=1, group=asked.content, votes=votes))


def call_origin(group, origin, requester, request_ids, timeout_ms, authorization=None):
    """What Voter.decide does for any member's query. Returns the refused keys."""
    subjects = [subject(each, requester=requester) for each in request_ids]
    requests = [
        OwnRequest(s, key_of(s), each.encode()) for s, each in zip(subjects, request_ids, strict=True)
    ]
    return group.replicas[origin].collector.submit(
        group.now, requester, requests, authorization or Authorization(0), group.now + timeout_ms
    )


class TimedGroup(ReplicaGroup):
    """Each model takes 10 ms for an image."""

    MODEL_MS = 10

    def __init__(self, size=4):
        super().__init__(size)
        self.predictions = {}

    def run(self, milliseconds, each_tick=lambda: None):
        for _ in range(milliseconds // self.MODEL_MS):
            self.wait(self.MODEL_MS)
            for replica in self.replicas:
                if taken := replica.queue.take(self.now, 1):
                    replica.scored(self.now, taken, b"model", [FIRE] * len(taken))
            self.settle()
            each_tick()
