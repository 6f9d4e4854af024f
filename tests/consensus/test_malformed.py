"""No message, however wrong, raises or keeps the honest from deciding."""

from functools import cache

from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st

from edgenode import limits
from edgenode.consensus import Verifier
from edgenode.consensus.committee import COMMIT
from edgenode.fusion.decision_rules import pack_pairs, read_prediction
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.replica_group import ReplicaGroup, encode, subject


def stalled_bench():
    """Node 0 has led one height, and been voted out at the next with its block prepared."""
    group = ReplicaGroup()
    group.submit(0, "a")
    group.passes = lambda sender, receiver, message: message.statement.phase != COMMIT
    group.submit(0, "b")
    group.wait(1500)
    return group


@cache
def genuine_messages():
    """From the same past as the test's: a voter shown its own signature from another would rightly retire."""
    group = stalled_bench()
    said = {message.SerializeToString() for sender, _, message in group.sent if sender == 0}
    return [
        *sorted(said),
        encode(blocks={"blocks": [wire.StoredBlock.FromString(group.decided[0][0].stored).certified]}),
    ]


def fields_of(descriptor):
    values = {}
    for field in descriptor.fields:
        if field.message_type:
            value = fields_of(field.message_type)
        elif field.type == FieldDescriptor.TYPE_BYTES:
            value = st.binary(max_size=40) | st.sampled_from([bytes(32), bytes(64), bytes(212), subject("a")])
        else:
            value = (
                st.booleans()
                if field.type == FieldDescriptor.TYPE_BOOL
                else st.sampled_from([0, 1, 2, 3, 2**32 - 1])
            )
        is_repeated = hasattr(getattr(getattr(wire, descriptor.name)(), field.name), "append")
        values[field.name] = st.lists(value, max_size=4) if is_repeated else value
    if descriptor.oneofs:
        return st.one_of([st.fixed_dictionaries({name: value}) for name, value in values.items()])
    return st.fixed_dictionaries(values)


@st.composite
def corrupted(draw):
    message = draw(st.sampled_from(genuine_messages()))
    start = draw(st.integers(0, len(message)))
    return message[:start] + draw(st.binary(max_size=2)) + message[start + draw(st.integers(0, 2)) :]


@st.composite
def signed_nonsense(draw):
    batch = wire.VoteBatch(**draw(fields_of(wire.VoteBatch.DESCRIPTOR)) | {"voter": 0, "epoch": 0})
    batch.predictions[:] = [*batch.predictions, b"", b"", b"", b""][: len(batch.subjects)]
    content = batch.SerializeToString()
    signature = clusters.private_key("node-0").sign(
        b"edgenode/v1/votes\0" + clusters.founding(4).digest + content
    )
    return encode(votes={"batches": [{"batch": content, "signature": signature}]})


well_formed_nonsense = fields_of(wire.ConsensusMessage.DESCRIPTOR).map(lambda kind: encode(**kind))


@settings(max_examples=60, deadline=None)
@given(st.lists(st.binary() | corrupted() | well_formed_nonsense | signed_nonsense(), min_size=1, max_size=6))
def test_the_honest_decide_whatever_one_voter_sends(messages):
    group = stalled_bench()
    group.passes = lambda sender, receiver, _: 0 not in (sender, receiver)
    for message in messages:
        for replica in group.replicas[1:]:
            replica.receive(group.now, "node-0", message)
        group.settle()
    group.submit(1, "honest")
    group.wait(5000)
    verifier = Verifier([group.membership])
    assert "honest" in [verifier.verify(each).request_id for each in group.certificates(2)]


def test_oversized_messages_are_rejected():
    replica = ReplicaGroup().replicas[1]
    for message in [
        encode(proposal={"block": {"body": bytes(3 * limits.BLOCK_MAX_BYTES)}}),
        encode(votes={"batches": [{"batch": bytes(limits.VOTE_BATCH_MAX_BYTES + 1)}]}),
        encode(votes={"batches": [{}] * (limits.BLOCK_MAX_BATCHES + 1)}),
        encode(chunk={"count": 2**31}),
        encode(change=clusters.amended(clusters.founding(4), add="new").signed + b"\x7a\x64" + bytes(100)),
    ]:
        replica.receive(0, "node-0", message)
    assert replica.rejections == {"oversized": 5}


def test_messages_from_the_future_take_bounded_room():
    replica = ReplicaGroup().replicas[1]
    for height in range(2, 1000):
        replica.receive(0, "node-0", encode(statement={"height": height}))
    kept = sum(len(replica._early.release(height)) for height in range(2, 1000))
    assert kept == limits.EARLY_MESSAGES_MAX


def test_a_prediction_in_the_wrong_form_is_an_abstention():
    assert read_prediction(pack_pairs([(2, 9), (0, 9), (1, 3)]), 3) == {2: 9, 0: 9, 1: 3}
    wrong = [[(3, 9)], [(1, 9), (1, 8)], [(0, 1), (1, 2)], [(0, 40_000), (1, 40_000)]]
    for prediction in [*map(pack_pairs, wrong), b"\0\0\0", bytes(24)]:
        assert read_prediction(prediction, 3) == {}
