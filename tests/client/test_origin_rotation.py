"""Which origin a client's next consensus request goes through."""

from collections import Counter

import pytest

from edgenode.client.origin_rotation import DISPUTE_REQUESTS, FAILED_S, TURN_REQUESTS, OriginRotation
from tests.clock import Clock


class Caller:
    def __init__(self, size=4, own=()):
        self.clock, self.nodes, self.own = Clock(), [f"node-{index}" for index in range(size)], own
        self.rotation = OriginRotation(self.clock)

    def origins(self, count):
        return [self.rotation.choose(self.nodes, self.own.__contains__) for _ in range(count)]

    def a_round(self):
        return set(self.origins(len(self.nodes) * TURN_REQUESTS))

    def dispute(self, origin, *voters):
        self.rotation.note_missing(origin, voters, len(self.nodes))


@pytest.mark.parametrize("size", [4, 7, 16])
def test_every_node_gets_the_same_share_in_turns(size):
    caller = Caller(size)
    origins = caller.origins(3 * size * TURN_REQUESTS)
    assert Counter(origins) == dict.fromkeys(caller.nodes, 3 * TURN_REQUESTS)
    assert origins == [each for each in origins[::TURN_REQUESTS] for _ in range(TURN_REQUESTS)]


def test_programs_that_ask_once_do_not_all_ask_the_same_node():
    assert len({Caller().origins(1)[0] for _ in range(200)}) == 4


def test_a_node_on_this_device_gets_every_request_even_in_a_dispute():
    caller = Caller(own=["node-2"])
    assert caller.a_round() == {"node-2"}
    caller.dispute("node-2", "node-0")
    assert caller.a_round() == {"node-2"}


def test_while_the_node_on_this_device_is_down_the_others_take_turns():
    caller = Caller(own=["node-2"])
    caller.origins(1)
    caller.rotation.note_failure("node-2")
    assert caller.a_round() == {"node-0", "node-1", "node-3"}
    caller.clock.now += FAILED_S
    assert caller.a_round() == {"node-2"}


def test_both_sides_of_a_dispute_are_passed_over_at_once_and_for_a_while():
    caller = Caller()
    (origin,) = caller.origins(1)
    voter, *others = (name for name in caller.nodes if name != origin)
    caller.dispute(origin, voter)
    assert set(caller.origins(DISPUTE_REQUESTS - 1)) == set(others)
    caller.origins(TURN_REQUESTS)
    assert caller.a_round() == set(caller.nodes)


def test_a_liar_takes_at_most_one_honest_node_out_with_it():
    caller = Caller(7)
    caller.dispute("node-0", "node-1", "node-2")
    caller.dispute("node-3", "node-0")
    assert set(caller.nodes) - caller.a_round() == {"node-0", "node-1"}


def test_there_are_no_more_disputes_than_there_may_be_liars():
    caller = Caller(7)
    for origin, voter in zip(caller.nodes[0::2], caller.nodes[1::2], strict=False):
        caller.dispute(origin, voter)
    assert caller.a_round() == {"node-4", "node-5", "node-6"}


def test_an_origin_that_does_not_vote_is_in_no_dispute_with_itself():
    caller = Caller()
    caller.dispute("node-0", "node-0")
    assert caller.a_round() == set(caller.nodes)


def test_a_failed_origin_loses_its_turn_and_is_tried_again_later():
    caller = Caller()
    (failed,) = caller.origins(1)
    assert not caller.rotation.note_failure(failed)
    caller.clock.now += FAILED_S - 1
    assert not caller.rotation.note_failure(failed)
    assert caller.a_round() == set(caller.nodes) - {failed}
    caller.clock.now += 1
    assert failed in caller.a_round()
    assert caller.rotation.note_failure(failed)


def test_a_disputed_node_is_better_than_a_failed_one_and_a_failed_one_than_none():
    caller = Caller()
    caller.dispute("node-0", "node-1")
    for name in ("node-2", "node-3"):
        caller.rotation.note_failure(name)
    assert caller.a_round() == {"node-0", "node-1"}
    for name in ("node-0", "node-1"):
        caller.rotation.note_failure(name)
    assert caller.a_round()


def test_a_removed_node_loses_its_turn_at_once():
    caller = Caller(5)
    (removed,) = caller.origins(1)
    caller.nodes.remove(removed)
    assert caller.a_round() == set(caller.nodes)
