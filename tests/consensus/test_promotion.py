"""A joiner signs its own promotion, and nothing else. It asks for it only when that cannot cost the quorum."""

import pytest

from edgenode import limits
from edgenode.consensus.promotion import PromotionTimer, promotion_obstacle
from edgenode.consensus.replica import Replica, SavedState
from edgenode.errors import ClusterError
from edgenode.wire import membership_pb2 as wire
from tests.consensus import clusters
from tests.consensus.replica_group import ReplicaGroup

JOINED = clusters.invited(clusters.invited(clusters.founding(2), "node-2"), "node-3")
PROMOTED = clusters.promoted(JOINED, "node-3")


def names(members):
    return [each.name for each in members]


def test_joiners_vote_from_their_promotion_on_in_any_order():
    assert (names(JOINED.nodes), names(JOINED.voters)) == (clusters.names(4), clusters.names(2))
    assert names(PROMOTED.voters) == ["node-0", "node-1", "node-3"]
    assert names(clusters.promoted(PROMOTED, "node-2").voters) == clusters.names(4)
    assert clusters.amended(JOINED, classes=("a", "b")).joining == ("node-2", "node-3")
    assert clusters.amended(JOINED, remove="node-2").joining == ("node-3",)
    with pytest.raises(ClusterError, match="needs a node that votes"):
        clusters.amended(clusters.amended(JOINED, remove="node-0"), remove="node-1")


@pytest.mark.parametrize(
    ("signer", "change", "padding"),
    [
        ("node-2", lambda body: None, b""),
        ("node-0", lambda body: None, b""),
        ("node-3", lambda body: body.joining.pop(), b""),
        ("node-3", lambda body: body.joining.append("node-0"), b""),
        ("node-3", lambda body: body.members.pop(0), b""),
        ("node-3", lambda body: body.classes.append("more"), b""),
        ("node-3", lambda body: body.ClearField("used_invitations"), b""),
        ("node-3", lambda body: setattr(body, "admin_key", bytes(32)), b""),
        ("node-3", lambda body: None, wire.Configuration(cluster_name="test").SerializeToString()),
    ],
)
def test_a_joiners_key_signs_only_its_own_promotion(signer, change, padding):
    assert JOINED.successor(clusters.resigned(PROMOTED, "node-3", lambda body: None)) == PROMOTED
    with pytest.raises(ClusterError, match="not signed"):
        JOINED.successor(clusters.resigned(PROMOTED, signer, change, padding))


def test_an_invitation_cannot_promote_an_earlier_joiner():
    before = clusters.invited(clusters.founding(2), "node-2")
    for change in (lambda body: body.joining.pop(0), lambda body: body.ClearField("joining")):
        with pytest.raises(ClusterError, match="more than its invitation allows"):
            before.successor(clusters.resigned(JOINED, "invitation of node-3", change))


def with_joiner(voters, refusal=None):
    """The joiner is the last replica. It has no links yet."""
    group = ReplicaGroup(voters + 1, founding := clusters.founding(voters))
    joined = clusters.invited(founding, group.names[-1])
    group.replicas[-1] = Replica(
        founding, clusters.identity(group.names[-1]), SavedState(refusal=refusal), group.parameters, joined
    )
    group.passes = lambda *ends: voters not in ends
    group.replicas[0].submit_change(group.now, joined.signed, 10**9)
    group.settle()
    return group, group.replicas[-1]


@pytest.mark.parametrize(("voters", "needed"), [(1, 1), (2, 2), (3, 2), (4, 3), (6, 4), (7, 5)])
def test_a_joiner_is_ready_once_it_has_caught_up_and_reaches_enough_voters(voters, needed):
    group, joiner = with_joiner(voters)
    assert promotion_obstacle(joiner) == "it has no link to a voter"
    for count in range(1, needed + 1):
        assert promotion_obstacle(joiner)
        group.passes = lambda *ends, count=count: voters not in ends or min(ends[:2]) < count
        joiner.set_reachable(group.names[count - 1], True)
        assert promotion_obstacle(joiner)
        group.settle()
        group.wait(1000)
    assert promotion_obstacle(joiner) == ""


def test_a_joiner_whose_ledger_does_not_work_never_asks_and_falls_silent():
    group, joiner = with_joiner(2, refusal="its disk is full")
    group.passes = lambda *_: True
    for name in group.names:
        joiner.set_reachable(name, True)
    group.wait(20_000)
    group.sent.clear()
    group.wait(100_000)
    assert (joiner.chain.height, promotion_obstacle(joiner), group.sent) == (2, "its disk is full", [])
    assert not PromotionTimer().is_due(group.now, joiner)


def test_a_joiner_that_is_not_heard_asks_ever_more_rarely():
    group, joiner = with_joiner(1)
    group.passes = lambda *_: True
    joiner.set_reachable("node-0", True)
    group.wait(20_000)
    timer = PromotionTimer()
    asked = [now for now in range(0, 4 * 3_600_000, 10_000) if timer.is_due(now, joiner)]
    assert (asked[0], len(asked), asked[-1] - asked[-2]) == (0, 9, limits.PROMOTION_RETRY_MAX_MS)
