"""A liar that leads, and is the origin of a group in its block, cannot store bytes that decide nothing."""

import pytest

from edgenode import limits
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.votes import SealedGroup
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.replica_group import FIRE, ReplicaGroup, request_group

LIAR, HONEST = 0, (1, 2, 3)
ROOM = limits.BLOCK_MAX_BYTES - 4 * limits.KIB
GROUP_ROOM = limits.GROUP_MAX_BYTES - limits.KIB
JUNK = bytes(ROOM)


def field(number, content):
    """As protobuf writes a field of bytes, so that a test can put one where no encoder would."""
    return bytes([number << 3 | 2]) + wire.Block(header=content).SerializeToString()[1:]


def edited(edits, level, content):
    return edits[level](content) if level in edits else content


def liars_seal(group, edits):
    """Each level is signed after its edit, even with the honest voters' keys, so only the padding is wrong."""
    content = edited(edits, "group", request_group(LIAR, "own", requester="node-0").content)
    # The liar abstains, which is what a prediction in the wrong form would count as.
    votes = [edited(edits, "vote", wire.GroupVote(predictions=[b""]).SerializeToString())]
    votes += [group.sign_vote(each, digest_of(content), [FIRE]).SerializeToString() for each in (1, 2)]
    tally = wire.Tally(height=1, group=content).SerializeToString() + b"".join(
        field(4, each) for each in votes
    )
    return edited(edits, "seal", group.seal(LIAR, edited(edits, "tally", tally)).SerializeToString())


def proposal(group, edits):
    """The honest seal and the liar's, under the header that they would have if the edits were passed over."""
    honest, plain = group.messages("sealed")[0][2], wire.SealedVotes.FromString(liars_seal(group, {}))
    built = group.replicas[LIAR].chain.build(LIAR, [SealedGroup.read(honest), SealedGroup.read(plain)], b"")
    body = edited(edits, "body", field(4, honest.SerializeToString()) + field(4, liars_seal(group, edits)))
    header = edited(edits, "header", built.header._replace(body=digest_of(body)).encode())
    return {"height": 1, "block": {"header": header, "body": body}}


@pytest.fixture
def group():
    """An honest group waits for the liar, whose own replica is heard only to vote."""
    group = ReplicaGroup()
    group.passes = lambda sender, _, message: sender != LIAR or message.HasField("vote")
    group.submit(1, "real")
    return group


def after(extra):
    return lambda content: content + extra


def before(extra):
    return lambda content: extra + content


def with_long_varint(tally):
    assert tally[:2] == b"\x10\x01"
    return b"\x10\x81\x80\x80\x00" + tally[2:]


def with_its_first_vote_repeated(tally):
    parsed = wire.Tally.FromString(tally)
    votes = [parsed.votes[0]] * 50 + parsed.votes[:]
    return wire.Tally(height=1, group=parsed.group, votes=votes).SerializeToString()


def with_votes_of_strangers(tally):
    votes = [{"voter": each, "predictions": [b""]} for each in range(4, 60)]
    return tally + wire.Tally(votes=votes).SerializeToString()


def with_votes_on_other_requests(body):
    signers = ReplicaGroup()
    others = [
        request_group(LIAR, *(f"{row}-{each}" for each in range(60)), requester="node-0") for row in range(4)
    ]
    seals = [signers.seal(LIAR, signers.tally(each, voters=[LIAR])) for each in others]
    return body + wire.BlockBody(sealed=seals).SerializeToString()


def with_a_padded_change(body):
    return body + field(3, clusters.amended(clusters.founding(4), add="new").signed + field(15, JUNK))


PADDINGS = {
    **{
        f"an unknown field in the {level}": (level, after(field(15, JUNK)), "padded")
        for level in ("body", "seal", "tally", "vote")
    },
    "an unknown field in the group": ("group", after(field(15, bytes(GROUP_ROOM))), "padded"),
    "a long group": ("group", after(field(15, JUNK)), "oversized"),
    "a field of version 1": ("body", after(field(2, JUNK)), "padded"),
    "a change that a later one clears": ("body", after(field(3, JUNK) + b"\x1a\0"), "padded"),
    "the tally twice": ("seal", before(field(1, JUNK)), "padded"),
    "the seal's signature twice": ("seal", before(field(2, JUNK)), "padded"),
    "the group twice": ("tally", before(field(3, JUNK)), "padded"),
    "the height many times": ("tally", before(b"\x10\x01" * (ROOM // 2)), "padded"),
    "the origin twice": ("group", before(field(1, b"x" * GROUP_ROOM)), "padded"),
    "the voter many times": ("vote", before(b"\x08\x00" * (ROOM // 2)), "padded"),
    "a number in more bytes than it needs": ("tally", with_long_varint, "padded"),
    "a signature on the origin's own vote": ("vote", after(field(4, JUNK)), "padded"),
    "a long seal signature": ("seal", lambda seal: seal[:-66] + field(2, seal[-64:] + JUNK), "bad signature"),
    "a long prediction": ("vote", lambda _: field(3, JUNK), "malformed votes"),
    "a prediction one byte too long": (
        "vote",
        lambda _: field(3, bytes(limits.PREDICTION_MAX_BYTES + 1)),
        "malformed votes",
    ),
    "more predictions than requests": ("vote", after(field(3, FIRE) * (ROOM // 10)), "malformed votes"),
    "a long model digest": ("vote", after(field(2, JUNK)), "malformed votes"),
    "one voter's vote many times": ("tally", with_its_first_vote_repeated, "malformed votes"),
    "votes of strangers": ("tally", with_votes_of_strangers, "unknown voter"),
    "votes on other requests": ("body", with_votes_on_other_requests, "too few votes"),
    "each seal many times": ("body", lambda body: body * 100, "decided twice"),
    "a padded membership change": ("body", with_a_padded_change, "oversized"),
    "a long header": ("header", after(JUNK), "malformed header"),
}


def test_the_same_block_with_no_padding_is_decided(group):
    group.deliver(LIAR, HONEST, proposal=proposal(group, {}))
    group.wait(5000)
    assert group.decided_ids(1) == ["real", "own"]


@pytest.mark.parametrize(("level", "pad", "reason"), PADDINGS.values(), ids=PADDINGS)
def test_a_padded_block_does_not_reach_the_history(group, level, pad, reason):
    group.deliver(LIAR, HONEST, proposal=proposal(group, {level: pad}))
    group.wait(5000)
    for voter in HONEST:
        assert group.decided_ids(voter) == ["real"]
        assert sum(len(each.stored) for each in group.decided[voter]) < 2 * limits.KIB
        assert group.replicas[voter].rejections == {reason: 1}


def test_padding_around_a_block_is_dropped(group):
    padded = wire.Proposal(**proposal(group, {}))
    padded.block.MergeFromString(field(15, JUNK))
    group.deliver(LIAR, HONEST, proposal=padded)
    assert len(group.disk(1).round.accepted) < 4 * limits.KIB
    group.wait(5000)
    assert group.decided_ids(1) == ["real", "own"]
    assert len(group.decided[1][0].stored) < 4 * limits.KIB


def test_a_voter_cannot_pad_an_honest_origins_seal():
    group = ReplicaGroup()
    group.passes = lambda sender, *_: sender != 3
    group.submit(1, "real")
    digest = next(each.group_digest for *_, each in group.messages("vote"))
    group.deliver(3, [1], vote={"group_digest": digest, "vote": group.sign_vote(3, digest, [bytes(255)])})
    assert group.replicas[1].rejections == {"malformed votes": 1}
    vote = group.sign_vote(3, digest, [FIRE])
    vote.MergeFromString(field(15, JUNK))
    group.deliver(3, [1], vote={"group_digest": digest, "vote": vote})
    group.wait(limits.PREPARE_WINDOW_MS)
    assert [len(each.counted) for each in group.decisions(1)] == [4]
    assert len(group.decided[1][0].stored) < 2 * limits.KIB
