"""What one liar among four voters must not achieve by leading, or by sending requests of its own."""

import pytest

from edgenode import limits
from edgenode.consensus.collector import OwnRequest
from edgenode.consensus.committee import COMMIT
from edgenode.consensus.requests import Authorization, RequestGroup, Subject, key_of
from edgenode.consensus.votes import SealedGroup
from edgenode.fusion.decision_rules import pack_pairs
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.replica_group import FIRE, ReplicaGroup, request_group, subject, vote_for

FIRST_LEADER, HONEST, LAST = 0, 2, 3


def with_a_censor():
    """The first leader proposes only the groups that it is the origin of."""
    group = ReplicaGroup()
    censor = group.replicas[FIRST_LEADER]
    propose = censor._propose

    def propose_own():
        censor.pool.waiting = {
            digest: each
            for digest, each in censor.pool.waiting.items()
            if each.sealed.group.origin == "node-0"
        }
        propose()

    censor._propose = propose_own
    return group


def test_a_leader_that_decides_other_requests_cannot_starve_one():
    group = with_a_censor()
    group.submit(HONEST, "victim")
    for number in range(25):
        group.submit(FIRST_LEADER, str(number))
        group.wait(200)
    assert 10 <= group.decided_ids(HONEST).index("victim") <= 20


def test_a_leader_that_leaves_others_out_does_not_win_the_lead_back_for_ever():
    """Its blocks get prepared but not committed, so the next leader must repeat them, with its name on them."""
    group = with_a_censor()

    def is_delivered(sender, receiver, message):
        kind = message.WhichOneof("kind")
        if kind == "proposal" and sender == FIRST_LEADER:
            return receiver != LAST
        if kind == "statement" and FIRST_LEADER in (sender, receiver):
            return (message.statement.phase, message.statement.view) != (COMMIT, 0)
        return True

    group.passes = is_delivered
    wanted = [f"honest-{number}" for number in range(300)]
    for start in range(0, 600, 5):
        group.submit(FIRST_LEADER, f"own-{start}")
        group.submit(HONEST, *wanted[start : start + 5])
        group.wait(1000)
    assert any(each.HasField("prepared") for *_, each in group.messages("proposal"))
    assert sorted(each for each in group.decided_ids(HONEST) if each in wanted) == sorted(wanted)


def test_a_censor_does_not_keep_the_lead_by_sending_its_next_proposal_early():
    """It tells of each decision only after its next proposal, which then waits at every voter."""
    group = with_a_censor()
    group.passes = lambda sender, _, message: (
        sender != FIRST_LEADER or message.WhichOneof("kind") in ("requests", "vote", "proposal")
    )
    group.submit(HONEST, "victim")
    withheld, early = [], 0
    for number in range(40):
        group.sent.clear()
        group.submit(FIRST_LEADER, str(number))
        height = group.replicas[HONEST].chain.height
        early += any(each.height > height for *_, each in group.messages("proposal"))
        for _, receiver, relay in withheld:
            group.deliver(FIRST_LEADER, [receiver], relay=relay)
        group.wait(200)
        withheld = [each for each in group.messages("relay") if each[0] == FIRST_LEADER]
    assert early >= 10
    assert "victim" in group.decided_ids(HONEST)[:20]


def drop_a_vote(group, tally):
    del tally.votes[LAST]


def swap_its_own_vote(group, tally):
    digest = RequestGroup.read(tally.group).digest
    tally.votes[FIRST_LEADER].CopyFrom(group.sign_vote(FIRST_LEADER, digest, [vote_for("fog")]))


def swap_the_origins_vote(group, tally):
    tally.votes[HONEST].predictions[:] = [vote_for("smoke")]


def pose_as_the_origin(group, tally):
    tally.group = RequestGroup.of("node-0", 0, RequestGroup.read(tally.group).encoded).content
    tally.votes[FIRST_LEADER].signature = b""
    del tally.votes[HONEST]


@pytest.mark.parametrize("seals_again", [False, True])
@pytest.mark.parametrize(
    "tamper", [drop_a_vote, swap_its_own_vote, swap_the_origins_vote, pose_as_the_origin]
)
def test_a_leader_cannot_choose_the_votes_that_count(tamper, seals_again):
    """Two honest voters of three see fire. The leader sides with the third, and edits the seal."""
    group = ReplicaGroup()
    group.predictions = {FIRST_LEADER: vote_for("smoke"), 1: vote_for("smoke"), HONEST: FIRE, LAST: FIRE}
    pool = group.replicas[FIRST_LEADER].pool
    fill_block = pool.fill_block

    def tampered(sealed):
        tally = wire.Tally.FromString(sealed.tally)
        tamper(group, tally)
        edited = group.seal(FIRST_LEADER, tally)
        if not seals_again:
            edited.signature = sealed.signature
        return SealedGroup.read(edited)

    pool.fill_block = lambda used_bytes: list(map(tampered, fill_block(used_bytes)))
    for number in range(20):
        group.submit(HONEST, f"photo-{number}")
        group.wait(100)
    assert group.replicas[LAST].rejections["bad signature"]
    outcomes = [(len(each.counted), len(each.backers), each.contested) for each in group.decisions(HONEST)]
    assert outcomes == [(4, 2, True)] * 20


def originate(group, subjects, authorization):
    """The liar asks the voters, whatever the requester has signed."""
    requests = [
        OwnRequest(each.encode(), key_of(each.encode()), each.request_id.encode()) for each in subjects
    ]
    group.replicas[LAST].collector.submit(
        group.now, subjects[0].requester, requests, authorization, group.now + 400
    )
    group.settle()


@pytest.mark.parametrize("requester", ["client-0", "client-0@node-3"])
@pytest.mark.parametrize(
    "change",
    [{"rule": "qoi-median"}, {"original_digest": bytes(32)}, {}],
    ids=["rule", "original", "nothing"],
)
def test_a_copy_of_a_request_does_not_displace_it(change, requester):
    group, asked = ReplicaGroup(), []
    for number in range(40):
        # The true request's votes are slow, so the copy always comes first.
        group.passes = lambda _, receiver, message: receiver != HONEST or not message.HasField("vote")
        group.submit(HONEST, f"photo-{number}")
        seen = [each for sender, _, each in group.messages("requests") if sender == HONEST][-1]
        original = RequestGroup.read(seen.group)
        asked += original.subjects
        stolen = Authorization(original.asked_at, seen.authorized_keys, seen.authorization)
        originate(group, [asked[-1]._replace(requester=requester, **change)], stolen)
        group.passes = lambda sender, receiver, message: sender != LAST or not message.HasField("vote")
        group.wait(600)
    decided = group.decisions(HONEST)
    assert [each.subject for each in decided if each.requester == "client-0"] == asked
    assert all(each.omissions == ("node-3",) for each in decided if each.requester == "client-0")
    assert len(decided) == (40 if requester == "client-0" else 80)


def signed(group, signer="client-0", origin="node-3", request_ids=("a", "b")):
    return clusters.authorization(
        group.membership, signer, origin, [key_of(subject(each)) for each in request_ids]
    )


@pytest.mark.parametrize(
    ("requester", "authorize"),
    [
        pytest.param("client-0", lambda group: signed(group)._replace(signature=b""), id="unsigned"),
        pytest.param("client-0", lambda group: signed(group, signer="node-3"), id="signed by itself"),
        pytest.param(
            "client-0", lambda group: signed(group, signer="client-1"), id="signed by another client"
        ),
        pytest.param(
            "client-0", lambda group: signed(group, origin="node-1"), id="made out to another origin"
        ),
        pytest.param("client-0", lambda group: signed(group, request_ids="ac"), id="for other requests"),
        pytest.param(
            "client-0",
            lambda group: signed(group, request_ids="c")._replace(keys=signed(group).keys),
            id="with its keys replaced",
        ),
        pytest.param("client-0", lambda group: signed(group)._replace(asked_at=1), id="with a later height"),
        pytest.param("client-0@node-1", lambda group: Authorization(0), id="on behalf at another origin"),
        pytest.param("node-1", lambda group: Authorization(0), id="as another node"),
    ],
)
def test_an_origin_cannot_ask_in_anothers_name(requester, authorize):
    group = ReplicaGroup()
    originate(group, [Subject.decode(subject(each, requester=requester)) for each in "ab"], authorize(group))
    assert [each.rejections for each in group.replicas[:LAST]] == [{"unauthorized request": 1}] * 3
    group.wait(1000)
    assert not group.messages("vote") and not group.decided[HONEST]

    originate(group, [Subject.decode(subject(each)) for each in "ab"], signed(group))
    assert group.decided_ids(HONEST) == ["a", "b"]


def test_an_origin_cannot_pass_off_a_group_as_another_origins():
    group = ReplicaGroup()
    others = request_group(1, "a", requester="client-0@node-1")
    group.deliver(LAST, [HONEST], requests={"group": others.content, "images": [b"a"]})
    assert group.replicas[HONEST].rejections == {"malformed request": 1} and not group.messages("vote")


def test_an_origin_cannot_make_up_requesters():
    group = ReplicaGroup()
    originate(group, [Subject.decode(subject("a", requester="nobody@node-3"))], Authorization(0))
    assert group.replicas[HONEST].rejections == {"unknown requester": 1} and not group.messages("vote")


def test_an_authorization_replayed_after_the_window_moves_no_standing():
    group = ReplicaGroup(window_keys=4)
    group.predictions[HONEST] = vote_for("fog")
    chain, bait = group.replicas[HONEST].chain, [Subject.decode(subject(each)) for each in "ab"]
    untouched = chain.standings.get("robust", "client-0")
    originate(group, bait, signed(group))
    once = chain.standings.get("robust", "client-0")
    assert once != untouched
    for replay in range(3):
        group.submit(LAST, *(f"filler-{replay}-{each}" for each in range(4)), requester="node-3")
        originate(group, bait, signed(group))
    assert group.decided_ids(HONEST).count("a") == 4
    assert chain.standings.get("robust", "client-0") == once


def label_after_baits(requester, baiter=None, baits_origin=LAST):
    """The baits show an image on which the best voter stands alone. The real request needs that voter."""
    group = ReplicaGroup()
    if baiter:
        group.predictions = dict.fromkeys(range(4), vote_for("fog")) | {HONEST: vote_for("fire")}
        group.submit(baits_origin, *map(str, range(limits.GROUP_MAX_REQUESTS)), requester=baiter)
        assert len(group.decisions(HONEST)) == limits.GROUP_MAX_REQUESTS
    group.predictions = {
        0: pack_pairs([(0, 33_000), (1, 32_000)]),
        1: pack_pairs([(1, 33_000), (0, 32_000)]),
        HONEST: pack_pairs([(0, 65_000)]),
        LAST: vote_for("smoke"),
    }
    group.submit(HONEST, "real", requester=requester)
    decision = group.decisions(HONEST)[-1]
    assert decision.request_id == "real"
    return decision.top


@pytest.mark.parametrize("requester", ["client-0", "client-0@node-2"])
def test_one_members_requests_do_not_change_anothers_answer(requester):
    undisturbed = label_after_baits(requester)
    assert undisturbed[0][0] == "fire"
    # The bait does work, on the member that sends it.
    assert label_after_baits(requester, requester, HONEST)[0][0] == "smoke"
    for baiter, origin in [
        ("client-1", HONEST),
        ("client-1", LAST),
        ("client-1@node-2", HONEST),
        ("client-0@node-3", LAST),
        ("node-3", LAST),
        ("node-3", HONEST),
    ]:
        assert label_after_baits(requester, baiter, origin) == undisturbed, (baiter, origin)
