"""What the nodes tell the page: when a decision was made, and who leads."""

import time

import pytest

from edgenode.client.status import NodeStatus, _find_leader
from tests.voting.cluster import in_cluster, request, whole_history


@in_cluster(4)
async def test_a_decision_has_a_time_only_at_the_nodes_that_took_part(cluster):
    async def times(index):
        return [each.stored_s for each in await whole_history(cluster[index])]

    began = int(time.time())
    await cluster.stop("node-3")
    await cluster.decide(0, request(1))
    await cluster.start("node-3")
    await cluster.converge()
    await cluster.stop("node-2")
    await cluster.decide(0, request(2))
    await cluster.converge()
    before = await times(0)
    assert began <= before[0] <= before[1] <= time.time()
    assert [bool(each) for each in await times(3)] == [False, True]
    assert await whole_history(cluster[3]) == await whole_history(cluster[0])
    await cluster.stop("node-0")
    await cluster.start("node-0")
    assert await times(0) == before


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ("votes votes votes votes", ("c", None)),
        ("votes votes down votes", ("d", "c")),
        ("votes votes follows votes", ("d", "c")),
        ("votes votes down down votes votes votes", ("e", "c")),
        ("votes votes unseen votes", ("c", None)),
        ("votes down down votes", (None, "c")),
        ("down down down down", (None, None)),
    ],
)
def test_the_leader_is_the_one_that_leads_the_next_decision(states, expected):
    """Every node names c. An unseen node is out of the client's reach only."""
    states = dict(zip("abcdefg", states.split(), strict=False))
    alive = [name for name, state in states.items() if state != "down"]
    nodes = [
        NodeStatus(name, None, True, leader="c", voting=state == "votes", peers_up=alive)
        if state in ("votes", "follows")
        else NodeStatus(name, None)
        for name, state in states.items()
    ]
    assert _find_leader(nodes) == expected
