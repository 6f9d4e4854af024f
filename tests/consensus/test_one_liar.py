"""What one liar among four voters must not achieve by leading, or by sending requests of its own."""

import pytest

from edgenode.consensus import Verifier
from edgenode.consensus.blocks import Header, digest_of
from edgenode.consensus.committee import COMMIT, PREPARE
from edgenode.consensus.votes import Subject, key_of
from edgenode.fusion.decision_rules import pack_pairs
from edgenode.limits import VOTE_BATCH_MAX_BYTES
from edgenode.wire import consensus_pb2 as wire
from tests.consensus.known_faults import known_fault, promise
from tests.consensus.replica_group import FIRE, ReplicaGroup, encode, subject

FIRST_LEADER, HONEST, LAST = 0, 1, 3


def decisions(group, voter):
    return list(map(Verifier([group.membership]).verify, group.certificates(voter)))


@known_fault
def test_an_even_split_is_contested():
    group = ReplicaGroup()
    for voter in (0, 1):
        group.predictions[voter] = pack_pairs([(3, 55_000)])
    group.submit(HONEST, "split")
    (decision,) = decisions(group, HONEST)
    assert len(decision.backers) == 2 and not decision.omissions
    promise(decision.contested, "two votes of four passed as agreement")


@known_fault
def test_a_leader_that_leaves_others_out_does_not_win_the_lead_back_for_ever():
    """Its blocks get prepared but not committed, so the next leader must repeat them, with its name on them."""
    group = ReplicaGroup()
    collector = group.replicas[FIRST_LEADER].collector
    everyones = collector.proposable
    collector.proposable = lambda now, expected: [each for each in everyones(now, expected) if each.is_own]

    def is_delivered(sender, receiver, message):
        kind = message.WhichOneof("kind")
        if kind == "proposal" and sender == FIRST_LEADER:
            return receiver != LAST
        if kind == "statement" and FIRST_LEADER in (sender, receiver):
            return (message.statement.phase, message.statement.view) != (COMMIT, 0)
        return True

    group.passes = is_delivered
    wanted = {f"honest-{number}" for number in range(20)}
    for second in range(60):
        group.submit(FIRST_LEADER, f"own-{second}")
        group.submit(HONEST, *wanted & {f"honest-{second}"})
        group.wait(1000)
    decided = {each.request_id for each in decisions(group, HONEST)}
    assert decided
    promise(wanted <= decided, f"{len(wanted - decided)} of the honest origin's requests were never decided")


@known_fault
@pytest.mark.parametrize(("field", "value"), [("rule", "qoi-median"), ("original_digest", bytes(32))])
def test_a_copy_of_a_request_with_one_field_changed_does_not_displace_it(field, value):
    group = ReplicaGroup()
    # The liar withholds its vote, so the true request waits for it while the copy gets all four.
    del group.predictions[LAST]
    liar, asked = group.replicas[LAST].collector, []
    for number in range(10):
        request_id = f"photo-{number}"
        asked.append(Subject.decode(subject(request_id)))
        group.submit(HONEST, request_id)
        copy = asked[-1]._replace(**{field: value}).encode()
        liar.submit(group.now, copy, key_of(copy), request_id.encode(), group.now + 60_000)
        liar.scored(group.now, b"model", {copy: FIRE})
        group.wait(400)
    decided = [
        Subject(each.request_id, each.image_digest, each.original_digest, each.rule)
        for each in decisions(group, HONEST)
    ]
    assert decided
    promise(set(asked) <= set(decided), "requests were decided only in the liar's form")


def with_an_unknown_field(group):
    # The first byte is the tag: field 14, of bytes.
    return bytes([14 << 3 | 2]) + wire.BlockBody(change=bytes(200_000)).SerializeToString()[1:]


def with_batches(group, also_about=()):
    batches = [
        group.votes(
            FIRST_LEADER, [*also_about, *(subject(f"none-{row}-{each}") for each in range(50))]
        ).write()
        for row in range(40)
    ]
    return wire.BlockBody(batches=batches).SerializeToString()


def with_repeated_votes(group):
    return with_batches(group, [subject("real")])


@known_fault
@pytest.mark.parametrize("padding", [with_an_unknown_field, with_batches, with_repeated_votes])
def test_a_padded_block_does_not_reach_the_history(padding):
    group = ReplicaGroup()
    group.passes = lambda sender, _, message: sender != FIRST_LEADER or message.WhichOneof("kind") == "votes"
    group.submit(HONEST, "real")
    plain = next(
        message.proposal.block for *_, message in group.sent if message.WhichOneof("kind") == "proposal"
    )
    padded = wire.Block(body=plain.body + padding(group))
    padded.header = Header.decode(plain.header)._replace(body=digest_of(padded.body)).encode()
    prepare = group.sign(FIRST_LEADER, PREPARE, 0, digest_of(padded.header))
    for voter in (1, 2, 3):
        group.replicas[voter].receive(
            group.now,
            group.names[FIRST_LEADER],
            encode(proposal=wire.Proposal(prepare=prepare, block=padded)),
        )
    group.wait(5000)
    assert [each.request_id for each in decisions(group, HONEST)] == ["real"]
    kept = sum(len(block.stored) for block in group.decided[HONEST])
    promise(kept <= len(group.names) * VOTE_BATCH_MAX_BYTES, f"one decision took {kept:,} bytes of history")


def vote(label):
    return pack_pairs([(label, 60_000)])


@known_fault
def test_a_liars_own_requests_do_not_cost_a_good_voter_its_say():
    """The liar keeps asking about an image on which the best voter stands alone."""
    sure, doubtful = pack_pairs([(0, 65_000)]), pack_pairs([(1, 33_000), (0, 32_000)])

    def label_after(baits):
        group = ReplicaGroup()
        group.predictions = {0: vote(2), 1: vote(2), 2: vote(0), LAST: vote(2)}
        group.submit(LAST, *(f"bait-{number}" for number in range(baits)))
        group.predictions = {0: pack_pairs([(0, 33_000), (1, 32_000)]), 1: doubtful, 2: sure, LAST: vote(1)}
        group.submit(HONEST, "real")
        return decisions(group, HONEST)[-1].label

    assert label_after(0) == "fire"
    promise(label_after(64) == "fire", "another member's requests changed the answer")


@known_fault
def test_a_leader_that_picks_which_votes_count_does_not_go_on_unnoticed():
    """Two honest voters of three see fire. The leader counts only one of them, and sides with the third."""
    group = ReplicaGroup()
    group.predictions = {FIRST_LEADER: vote(1), 1: vote(1), 2: FIRE, LAST: FIRE}
    collector = group.replicas[FIRST_LEADER].collector
    with_every_vote = collector.proposable

    def without_the_last(now, expected):
        entries = with_every_vote(now, expected)
        for entry in entries:
            entry.votes.pop(LAST, None)
        return entries

    collector.proposable = without_the_last
    for number in range(200):
        group.submit(2, f"photo-{number}")
        group.wait(100)
    decided = decisions(group, 2)
    assert len(decided) == 200
    dictated = [each for each in decided if each.omissions and each.label != "fire" and not each.contested]
    promise(len(dictated) <= 10, f"the leader chose {len(dictated)} of 200 labels, none marked contested")
