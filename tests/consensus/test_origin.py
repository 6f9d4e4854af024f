"""From a request to its seal: who sees what, who waits for whom, and what is sent again."""

from collections import Counter

import pytest

from edgenode import limits
from edgenode.consensus.collector import OwnRequest
from edgenode.consensus.requests import Authorization, key_of, on_behalf
from tests.consensus import clusters
from tests.consensus.driven_liar import call_origin
from tests.consensus.replica_group import FIRE, ReplicaGroup, request_group, subject

ORIGIN = 1


def copies(group):
    return Counter(receiver for _, receiver, _ in group.messages("requests"))


def test_no_vote_reaches_anybody_but_the_origin_before_the_seal():
    group = ReplicaGroup()
    del group.predictions[ORIGIN]
    group.submit(ORIGIN, "a")
    digest = group.messages("vote")[0][2].group_digest
    # The leader asks for the votes in both of the ways that an origin can.
    group.deliver(0, [2, 3], reminder={"group_digest": digest})
    group.deliver(0, [2, 3], requests=group.messages("requests")[0][2])
    group.wait(10_000)
    shown = {
        (sender, receiver) for sender, receiver, message in group.sent if FIRE in message.SerializeToString()
    }
    assert shown == {(0, ORIGIN), (2, ORIGIN), (3, ORIGIN)}
    group.predictions[ORIGIN] = FIRE
    group.settle()
    assert group.decided_ids(0) == ["a"]


def test_a_vote_counts_only_for_its_signer_and_its_group():
    group = ReplicaGroup()
    del group.predictions[3]
    group.submit(ORIGIN, "a")
    _, _, copied = group.messages("vote")[0]
    elsewhere = group.sign_vote(3, request_group(ORIGIN, "b").digest, [FIRE])
    for vote in (copied.vote, elsewhere):
        group.deliver(3, [ORIGIN], vote={"group_digest": copied.group_digest, "vote": vote})
    group.wait(limits.VOTE_WINDOW_MS)
    assert group.replicas[ORIGIN].rejections == {"bad signature": 2}
    assert [each.omissions for each in group.decisions(ORIGIN)] == [("node-3",)]


def test_an_image_must_match_its_digest():
    group = ReplicaGroup()
    content = request_group(ORIGIN, "a", requester="node-1").content
    group.deliver(ORIGIN, [0], requests={"group": content, "images": [b"another image"]})
    assert group.replicas[0].rejections == {"wrong image": 1} and not group.messages("vote")


def test_images_go_once_to_a_voter_whose_model_is_slow():
    group = ReplicaGroup()
    del group.predictions[2], group.predictions[3]
    group.submit(ORIGIN, "a")
    group.wait(2 * limits.PENDING_LIFETIME_MS)
    assert len(group.messages("reminder")) > 10
    group.predictions |= {2: FIRE, 3: FIRE}
    group.settle()
    assert group.decided_ids(ORIGIN) == ["a"]
    assert copies(group) == {0: 1, 2: 1, 3: 1}


@pytest.mark.parametrize(("lost", "sent"), [("requests", 2), ("vote", 1)])
def test_images_go_again_if_they_were_lost_but_not_if_the_vote_was(lost, sent):
    group = ReplicaGroup()
    group.passes = lambda sender, receiver, message: 0 in (sender, receiver) or not message.HasField(lost)
    group.submit(ORIGIN, "a")
    assert not group.decided[ORIGIN]
    group.passes = lambda *_: True
    group.wait(limits.RESEND_MS + limits.SWEEP_MS)
    assert [len(each.counted) for each in group.decisions(ORIGIN)] == [4]
    assert copies(group) == {0: 1, 2: sent, 3: sent}


def test_images_go_again_to_a_voter_that_has_restarted():
    group = ReplicaGroup()
    del group.predictions[2], group.predictions[3]
    group.submit(ORIGIN, "a")
    group.restart(2)
    group.predictions[2] = FIRE
    group.wait(1000)
    assert group.decided_ids(ORIGIN) == ["a"]
    assert copies(group) == {0: 1, 2: 2, 3: 1}


def test_a_voter_gets_no_more_than_one_copy_of_the_images_for_each_reminder():
    group = ReplicaGroup()
    del group.predictions[2], group.predictions[3]
    group.submit(ORIGIN, "a")
    group.wait(limits.RESEND_MS + limits.SWEEP_MS)
    (reminder,) = [each for _, receiver, each in group.messages("reminder") if receiver == 3]
    for count in range(20):
        group.deliver(3, [ORIGIN], unknown={"group_digest": reminder.group_digest, "copies": count})
    assert copies(group)[3] == 2


def score_one(group):
    taken = group.replicas[0].queue.take(group.now, 1)
    group.replicas[0].scored(group.now, taken, b"model", [FIRE])
    return taken[0].image.decode()


def test_origins_are_scored_in_turn_and_so_are_each_origins_requesters():
    group = ReplicaGroup()
    group.predictions = {}
    group.submit(3, *(f"flood-{each}" for each in range(limits.QUERY_MAX_IMAGES)), requester="client-1")
    group.submit(3, *(f"more-{each}" for each in range(limits.QUERY_MAX_IMAGES)), requester="node-3")
    group.submit(ORIGIN, *(f"busy-{each}" for each in range(limits.QUERY_MAX_IMAGES)), requester="client-1")
    group.submit(ORIGIN, "wanted-0", "wanted-1")
    taken = [score_one(group) for _ in range(8)]
    assert taken[0::2] == ["flood-0", "more-0", "flood-1", "more-1"]
    assert taken[1::2] == ["busy-0", "wanted-0", "busy-1", "wanted-1"]


def test_a_flood_of_images_fills_only_its_origins_quota_and_expires():
    group, size = ReplicaGroup(), limits.GROUP_MAX_REQUESTS
    del group.predictions[0]
    voter = group.replicas[0]

    def flood(part):
        request_ids = [f"junk-{part}-{each}" for each in range(size)]
        content = request_group(3, *request_ids, requester="node-3").content
        group.deliver(3, [0], requests={"group": content, "images": map(str.encode, request_ids)})

    for part in range(limits.ORIGIN_PENDING_MAX_REQUESTS // size + 3):
        flood(part)
    group.submit(ORIGIN, "honest")
    assert voter.rejections == {"over quota": 3}
    assert "honest" in [score_one(group) for _ in range(2)]
    group.wait(limits.PENDING_LIFETIME_MS)
    assert not voter.queue.take(group.now, 1)
    flood("later")
    assert len(voter.queue.take(group.now, 2 * size)) == size


@pytest.mark.parametrize("bound", ["requests", "bytes"])
def test_a_requester_cannot_take_all_of_an_origins_room(bound, monkeypatch):
    room = limits.ORIGIN_PENDING_MAX_REQUESTS
    if bound == "bytes":
        room = 100
        monkeypatch.setattr(limits, "ORIGIN_PENDING_MAX_BYTES", 6 * room)
        monkeypatch.setattr(limits, "GROUP_MAX_IMAGE_BYTES", 6 * 10)
    group = ReplicaGroup()
    group.predictions = {}

    def admitted(caller, batch):
        requester, requests = on_behalf(caller, "node-1"), []
        for request_id in (f"{batch}-{each:04}" for each in range(room)):
            encoded = subject(request_id, requester=requester)
            requests.append(OwnRequest(encoded, key_of(encoded), request_id.encode()))
        refused = group.replicas[ORIGIN].collector.submit(
            group.now, requester, requests, Authorization(0), 1000
        )
        group.settle()
        return room - len(refused)

    assert [admitted("client-0", "a"), admitted("client-0", "b")] == [room // 2, 0]
    assert admitted("client-1", "c") == room // 4
    assert not group.replicas[0].rejections
    group.wait(1000 + limits.SWEEP_MS)
    assert admitted("client-0", "d") == room // 2


def test_a_removed_members_retry_does_not_make_the_leaders_step_raise():
    """Four honest voters. They answer the retry from their kept votes, before they check its requester."""
    group = ReplicaGroup()
    group.passes = lambda sender, receiver, message: not message.HasField("vote")
    call_origin(group, 0, "client-0@node-0", ["a"], 50)
    group.wait(200)
    group.passes = lambda *_: True
    group.replicas[0].submit_change(
        group.now, clusters.amended(group.membership, remove="client-0").signed, 10**9
    )
    group.wait(100)
    call_origin(group, 0, "client-0@node-0", ["a"], 3_600_000)
    group.wait(1000)
    group.submit(0, "b", requester="client-1")
    assert [key for block in group.decided[0] for key in block.keys] == [
        key_of(subject("b", requester="client-1"))
    ]
