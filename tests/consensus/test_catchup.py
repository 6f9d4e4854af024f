import pytest

from edgenode.consensus import archive
from edgenode.consensus.catchup import Fetcher
from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import Rejected
from edgenode.consensus.timeouts import Timeouts
from edgenode.limits import FETCH_GRACE_MS, FETCH_TIMEOUT_MS
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.replica_group import ReplicaGroup, encode


@pytest.fixture
def group():
    """Three voters have changed epoch and decided six requests without node 3."""
    group = ReplicaGroup(window_keys=4)
    group.passes = lambda sender, receiver, _: 3 not in (sender, receiver)
    group.replicas[0].submit_change(0, clusters.amended(group.membership, classes=("a", "b")).signed, 1000)
    for request_id in "abcdef":
        group.submit(0, request_id)
        group.wait(200)
    return group


@pytest.mark.parametrize("blocks_kept", [100, 1])
def test_an_answer_that_takes_a_minute_still_counts_and_is_not_asked_for_each_second(group, blocks_kept):
    behind, start = group.replicas[3], group.now
    group.passes = lambda sender, receiver, message: receiver == 3 and message.HasField("heartbeat")
    group.wait(60_000)
    queries = [
        message.fetch for _, receiver, message in group.sent if receiver == 0 and message.HasField("fetch")
    ]
    assert 1 <= len(queries) <= 6
    for message in archive.answer(group.disk(0, blocks_kept), queries[0]):
        behind.receive(start + 60_000, "node-0", message)
    ahead = group.replicas[0].chain
    assert (behind.chain.head, behind.chain.standings) == (ahead.head, ahead.standings)
    assert behind.chain.window.heights == ahead.window.heights
    assert behind.chain.committee.membership.epoch == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda snapshot: setattr(snapshot, "window", snapshot.window[:-1] + b"?"),
        lambda snapshot: setattr(snapshot.checkpoint, "decided", 3),
        lambda snapshot: setattr(snapshot.checkpoint, "window_tail", bytes(32)),
        lambda snapshot: setattr(snapshot.checkpoint.standings[0], "pointer", 1),
        lambda snapshot: setattr(snapshot.checkpoint.standings[0], "name", "robust client-1"),
        lambda snapshot: snapshot.checkpoint.standings.pop(),
        lambda snapshot: snapshot.checkpoint.standings.append(snapshot.checkpoint.standings[0]),
        lambda snapshot: snapshot.checkpoint.certified.commits.signatures.reverse(),
        lambda snapshot: snapshot.proofs.pop(),
        lambda snapshot: snapshot.proofs.append(snapshot.proofs[0]),
    ],
)
def test_every_part_of_a_snapshot_is_checked(group, spoil):
    snapshot, parameters = group.disk(0, 1).snapshot(0), group.replicas[0].chain.parameters
    assert Chain.restore(group.membership, parameters, snapshot).head == group.replicas[0].chain.head
    spoil(snapshot)
    with pytest.raises(Rejected):
        Chain.restore(group.membership, parameters, snapshot)


def test_padding_around_a_quorum_is_never_stored(group):
    certified = wire.StoredBlock.FromString(group.decided[0][0].stored).certified
    certified.commits.MergeFromString(b"\x7a\x64" + bytes(100))
    group.replicas[3].receive(group.now, "node-0", encode(blocks={"blocks": [certified]}))
    group.settle()
    assert group.decided[3][0].certified == group.decided[0][0].certified


def test_a_liar_that_claims_to_be_ahead_wastes_one_turn():
    fetcher, asked = Fetcher(Timeouts()), []
    for now in (0, FETCH_GRACE_MS, FETCH_GRACE_MS + FETCH_TIMEOUT_MS):
        fetcher.note_ahead(now, "liar", 1000)
        fetcher.note_ahead(now, "honest", 5)
        asked.append(fetcher.whom_to_ask(now))
    assert asked == [None, "liar", "honest"]
    with pytest.raises(Rejected, match="unwanted"):
        fetcher.on_chunk(0, "never asked", wire.SnapshotChunk(count=1))
