"""Ways for a liar that does not lead to use up an honest request's room, time or votes."""

from collections import Counter
from itertools import count

from edgenode.consensus import Verifier, archive
from tests.consensus.driven_liar import CLIENT_TIMEOUT_MS, TimedGroup, call_origin, liars_seal, mute
from tests.consensus.replica_group import FIRE, ReplicaGroup, request_group

LEADER, TARGET, ORIGIN, LIAR = range(4)


def test_requests_that_an_origin_has_given_up_do_not_use_up_its_room_at_the_voters():
    group, numbers = TimedGroup(), count()

    def flood(calls):
        for _ in range(calls):
            call_origin(group, ORIGIN, "node-3@node-2", [f"flood-{next(numbers)}"], 50)
        group.settle()

    group.run(1200, lambda: flood(20))
    group.submit(ORIGIN, *(f"victim-{each}" for each in range(4)))
    group.run(CLIENT_TIMEOUT_MS, lambda: flood(2))
    assert any(each.requester == "client-0" for each in group.decisions(ORIGIN)), group.replicas[0].rejections


def test_three_liars_of_ten_leave_room_for_an_honest_group():
    group = ReplicaGroup(10)
    group.passes, group.predictions = lambda *_: False, {}
    for liar in ("node-7", "node-8", "node-9"):
        for requester in (liar, f"{liar}@node-2"):
            call_origin(group, ORIGIN, requester, list(map(str, range(1024))), 3_600_000)
    assert not len(call_origin(group, ORIGIN, "client-0@node-2", list(map(str, range(64))), 10_000))


def flood_one_voter(group):
    for batch in range(4):
        ids = [f"flood-{batch}-{each}" for each in range(64)]
        content = request_group(LIAR, *ids, requester="node-3").content
        group.deliver(LIAR, [TARGET], requests={"group": content, "images": [each.encode() for each in ids]})


def test_a_liars_request_does_not_stop_an_origin_waiting_for_an_honest_voter():
    """The target's vote on the victim comes some 20 ms after the quorum, well inside the 200 ms."""
    group = TimedGroup()
    flood_one_voter(group)
    call_origin(group, ORIGIN, "node-3@node-2", [f"bait-{each}" for each in range(64)], 10_000)
    group.run(900)
    group.submit(ORIGIN, "victim")
    group.run(100)
    (decision,) = [each for each in group.decisions(ORIGIN) if each.request_id == "victim"]
    assert not decision.omissions


def test_a_voter_that_a_liar_slows_down_is_still_counted():
    group = TimedGroup()
    flood_one_voter(group)
    group.submit(ORIGIN, *map(str, range(32)))
    group.run(1000)
    assert [each.omissions for each in group.decisions(ORIGIN)] == [()] * 32


def test_large_images_go_alone_and_are_charged_by_the_time_that_they_take():
    group = TimedGroup()
    flood_one_voter(group)
    group.submit(ORIGIN, *map(str, range(60)))
    replica, turns = group.replicas[TARGET], []
    for _ in range(13):
        taken = replica.queue.take(group.now, 5, lambda image: 80_000_000 if b"flood" in image else 1000)
        turns.append((taken[0].job.group.origin, len(taken)))
        group.now += 1000 if turns[-1][0] == "node-3" else 50
        replica.scored(group.now, taken, b"model", [FIRE] * len(taken))
    assert Counter(turns) == {("node-3", 1): 1, ("node-2", 5): 12}


def test_a_first_origin_cannot_make_the_second_start_again_and_again():
    group, ids = TimedGroup(), [f"photo-{each}" for each in range(64)]
    mute(group, LIAR)
    # The client's signature for the liar covers every key of the query, in any grouping.
    seals = [liars_seal(group, LIAR, each, requester="client-0") for each in ids]
    group.submit(ORIGIN, *ids)
    end = group.now + CLIENT_TIMEOUT_MS
    while group.now < end and seals:
        group.run(len(seals) * group.MODEL_MS - 20)
        group.deliver(LIAR, [LEADER], sealed=seals.pop())
    assert len(group.decided_ids(ORIGIN)) == 64


def test_a_group_that_another_origin_had_part_of_decided_is_in_the_history_once():
    group = ReplicaGroup()
    mute(group, LIAR)
    seal = liars_seal(group, LIAR, "b", requester="client-0")
    group.passes = lambda sender, *_: sender not in (LIAR, ORIGIN)
    group.submit(ORIGIN, "a", "b", "c")
    group.deliver(LIAR, [LEADER], sealed=seal)
    mute(group, LIAR)
    group.wait(5000)
    blocks = [archive.history(each.stored, Verifier([group.membership])) for each in group.decided[TARGET]]
    assert [[each.decision.request_id for each in block] for block in blocks] == [["b"], ["a", "c"]]
