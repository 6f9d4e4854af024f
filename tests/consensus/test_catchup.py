import pytest

from edgenode.consensus import archive
from edgenode.consensus.catchup import Fetcher
from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import Rejected
from edgenode.limits import FETCH_GRACE_MS, FETCH_TIMEOUT_MS
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.bench import Bench, encode


@pytest.fixture
def bench():
    """Three voters have changed epoch and decided six requests without node 3."""
    bench = Bench(window_keys=4)
    bench.passes = lambda sender, receiver, _: 3 not in (sender, receiver)
    bench.replicas[0].submit_change(0, clusters.amended(bench.membership, classes=("a", "b")).signed, 1000)
    for request_id in "abcdef":
        bench.submit(0, request_id)
        bench.wait(200)
    return bench


@pytest.mark.parametrize("blocks_kept", [100, 1])
def test_an_answer_that_takes_a_minute_still_counts_and_is_not_asked_for_each_second(bench, blocks_kept):
    behind, start = bench.replicas[3], bench.now
    bench.passes = lambda sender, receiver, message: receiver == 3 and message.HasField("heartbeat")
    bench.wait(60_000)
    queries = [
        message.fetch for _, receiver, message in bench.sent if receiver == 0 and message.HasField("fetch")
    ]
    assert 1 <= len(queries) <= 6
    for message in archive.answer(bench.disk(0, blocks_kept), queries[0]):
        behind.receive(start + 60_000, "node-0", message)
    ahead = bench.replicas[0].chain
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
        lambda snapshot: snapshot.checkpoint.standings.pop(),
        lambda snapshot: snapshot.checkpoint.certified.commits.signatures.reverse(),
        lambda snapshot: snapshot.proofs.pop(),
    ],
)
def test_every_part_of_a_snapshot_is_checked(bench, spoil):
    snapshot, parameters = bench.disk(0, 1).snapshot(0), bench.replicas[0].chain.parameters
    assert Chain.restore(bench.membership, parameters, snapshot).head == bench.replicas[0].chain.head
    spoil(snapshot)
    with pytest.raises(Rejected):
        Chain.restore(bench.membership, parameters, snapshot)


def test_padding_around_a_quorum_is_never_stored(bench):
    certified = wire.StoredBlock.FromString(bench.decided[0][0].stored).certified
    certified.commits.MergeFromString(b"\x7a\x64" + bytes(100))
    bench.replicas[3].receive(bench.now, "node-0", encode(blocks={"blocks": [certified]}))
    bench.settle()
    assert bench.decided[3][0].certified == bench.decided[0][0].certified


def test_a_liar_that_claims_to_be_ahead_wastes_one_turn():
    fetcher, asked = Fetcher(), []
    for now in (0, FETCH_GRACE_MS, FETCH_GRACE_MS + FETCH_TIMEOUT_MS):
        fetcher.note_ahead(now, "liar", 1000)
        fetcher.note_ahead(now, "honest", 5)
        asked.append(fetcher.whom_to_ask(now))
    assert asked == [None, "liar", "honest"]
    with pytest.raises(Rejected, match="unwanted"):
        fetcher.on_chunk(0, "never asked", wire.SnapshotChunk(count=1))
