"""No message, however wrong, raises or keeps the honest from deciding."""

from functools import cache

import pytest
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st

from edgenode import limits
from edgenode.consensus.committee import COMMIT
from edgenode.fusion.decision_rules import pack_pairs, read_prediction
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.replica_group import FIRE, ReplicaGroup, encode, request_group, subject


def stalled_bench():
    """Node 0 has led one height, and been voted out at the next with its block prepared."""
    group = ReplicaGroup()
    group.submit(0, "a")
    # Node 3 is kept from the proposal, or its prepare would decide the block.
    group.passes = lambda sender, receiver, message: (
        message.statement.phase != COMMIT and not (receiver == 3 and message.HasField("proposal"))
    )
    group.submit(0, "b")
    group.wait(1500)
    assert (len(group.decided[1]), group.replicas[1].agreement.view) == (1, 1)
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
            likely = [*map(bytes, (16, 32, 64, 212, 245)), FIRE, subject("a"), request_group(0, "c").content]
            value = st.binary(max_size=40) | st.sampled_from(likely)
        elif field.type == FieldDescriptor.TYPE_STRING:
            value = st.sampled_from(["", "node-0", "node-1", "stranger", "robust client-0"])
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
    """A sound tally with some of its fields replaced, under its origin's seal."""
    signers = ReplicaGroup()
    sound = signers.tally(request_group(0, "c"))
    nonsense = draw(fields_of(wire.Tally.DESCRIPTOR))
    replaced = {name: nonsense[name] for name in draw(st.sets(st.sampled_from(sorted(nonsense))))}
    tally = wire.Tally(**{"height": 1, "group": sound.group, "votes": sound.votes} | replaced)
    return encode(sealed=signers.seal(0, tally))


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
    assert "honest" in group.decided_ids(2)


def test_oversized_messages_are_rejected():
    replica = ReplicaGroup().replicas[1]
    for message in [
        encode(proposal={"block": {"body": bytes(3 * limits.BLOCK_MAX_BYTES)}}),
        encode(
            proposal={"height": 1, "block": {"header": bytes(212), "body": bytes(limits.BLOCK_MAX_BYTES + 1)}}
        ),
        encode(proposal={"height": 1, "view": 4, "view_changes": [{}] * 5}),
        encode(
            requests={"group": request_group(0, "a").content, "images": [bytes(limits.IMAGE_MAX_BYTES + 1)]}
        ),
        encode(chunk={"count": 2**31}),
        encode(change=clusters.amended(clusters.founding(4), add="new").signed + b"\x7a\x64" + bytes(100)),
    ]:
        replica.receive(0, "node-0", message)
    assert replica.rejections == {"oversized": 6}


@pytest.mark.parametrize(
    "subjects",
    [
        pytest.param([], id="none"),
        pytest.param([subject(str(each)) for each in range(limits.GROUP_MAX_REQUESTS + 1)], id="too many"),
        pytest.param([subject("a")] * 2, id="one twice"),
        pytest.param([subject("a", requester="node-0"), subject("b")], id="two requesters"),
        pytest.param([subject("a", rule="guess")], id="an unknown rule"),
        pytest.param([subject("a" * (limits.REQUEST_ID_MAX_CHARACTERS + 1))], id="a long id"),
        pytest.param([subject("a")[:64]], id="only digests"),
    ],
)
def test_a_group_of_unsound_subjects_is_not_scored(subjects):
    replica = ReplicaGroup().replicas[1]
    content = wire.Group(origin="node-0", subjects=subjects).SerializeToString()
    images = [each.rpartition(b" ")[2] for each in subjects]
    replica.receive(0, "node-0", encode(requests={"group": content, "images": images}))
    assert replica.rejections == {"malformed request": 1} and not replica.queue.has_images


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
