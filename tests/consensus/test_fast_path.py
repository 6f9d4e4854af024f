"""Every voter's prepare in view 0 decides a block, so a block that all may have prepared is never lost."""

from collections import Counter

import pytest

from edgenode import limits
from edgenode.consensus.committee import COMMIT, PREPARE
from edgenode.consensus.effects import RoundState
from edgenode.wire import consensus_pb2 as wire
from tests.consensus.replica_group import ReplicaGroup

OTHERS = (1, 2, 3)


def quorums(group, voter):
    return [wire.CertifiedHeader.FromString(each.certified).commits for each in group.decided[voter]]


@pytest.mark.parametrize(("origin", "extra"), [(0, {}), (1, {"sealed": 1, "statement": 15})])
def test_a_block_takes_five_messages_a_voter_and_six_if_its_origin_does_not_lead(origin, extra):
    group = ReplicaGroup(16)
    group.sent.clear()
    group.submit(origin, "a")
    expected = Counter(dict.fromkeys(("requests", "vote", "proposal", "statement", "relay"), 15))
    assert Counter(message.WhichOneof("kind") for *_, message in group.sent) == expected + Counter(extra)
    for voter in range(16):
        assert [each.unanimous for each in quorums(group, voter)] == [True]
        assert sum(isinstance(each, RoundState) for each in group.writes[voter]) == 1


def test_an_origin_learns_of_its_decision_without_the_leaders_relay():
    group = ReplicaGroup()
    group.passes = lambda sender, receiver, message: not message.HasField("relay")
    group.submit(2, "a")
    assert [group.decided_ids(voter) for voter in OTHERS] == [[], ["a"], []]


def test_one_silent_voter_leads_to_the_commit_phase_and_is_waited_for_once():
    group = ReplicaGroup()
    group.passes = lambda sender, receiver, message: sender != 3 or message.HasField("vote")
    group.submit(1, "a")
    group.wait(limits.PREPARE_WINDOW_MS - 1)
    assert {each.phase for *_, each in group.messages("statement")} == {PREPARE}
    group.wait(1)
    assert {each.phase for *_, each in group.messages("statement")} == {PREPARE, COMMIT}
    group.submit(1, "b")
    assert [(each.view, each.unanimous) for each in quorums(group, 1)] == [(0, False)] * 2

    group.passes = lambda *_: True
    group.wait(limits.ABSENT_VOTER_SKIPPED_MS)
    group.submit(1, "c")
    assert quorums(group, 1)[2].unanimous


def decided_by_the_leader_alone():
    """Node 0 got every prepare and fell silent. The others have only accepted its block, and have a rival."""
    group = ReplicaGroup()
    group.passes = lambda sender, receiver, message: not message.HasField("relay")
    group.submit(0, "first")
    group.passes = lambda sender, receiver, message: (
        0 not in (sender, receiver) and message.WhichOneof("kind") not in ("statement", "view_change")
    )
    assert [len(each) for each in group.decided] == [1, 0, 0, 0] and quorums(group, 0)[0].unanimous
    return group


def hear_statements_from(group, view):
    group.passes = lambda sender, receiver, message: (
        0 not in (sender, receiver) and (not message.HasField("statement") or message.statement.view >= view)
    )


@pytest.mark.parametrize("restarts", [0, 1, 2])
@pytest.mark.parametrize("moment", ["in view 0", "on leaving view 0", "after accepting it again"])
def test_a_block_decided_at_one_node_alone_is_repeated_in_a_later_view(moment, restarts):
    group = decided_by_the_leader_alone()
    if moment != "in view 0":
        if moment == "after accepting it again":
            hear_statements_from(group, view=2)
        group.wait(limits.VIEW_TIMEOUT_MS + limits.RESEND_MS)
        places = {(each.agreement.view, each.agreement.accepted is None) for each in group.replicas[1:]}
        assert places == {(1, moment == "on leaving view 0")}
    for _ in range(restarts):
        for voter in OTHERS:
            group.restart(voter)
        group.settle()
    group.submit(2, "rival")
    group.wait(limits.VOTE_WINDOW_MS)
    hear_statements_from(group, view=2 if moment == "after accepting it again" else 1)
    group.wait(20_000)
    for voter in OTHERS:
        assert group.decided_ids(voter) == ["first", "rival"]
        assert quorums(group, voter)[0].view > 0
        first, _ = (wire.CertifiedHeader.FromString(each.certified).header for each in group.decided[voter])
        assert first == wire.CertifiedHeader.FromString(group.decided[0][0].certified).header
        assert group.replicas[voter].signer.refusal is None


def test_a_lying_next_leader_cannot_replace_a_block_decided_at_one_node_alone():
    group = decided_by_the_leader_alone()
    liar = group.replicas[1].agreement
    liar.lock, liar.inherited = None, lambda: None
    group.submit(1, "rival")
    hear_statements_from(group, view=1)
    group.wait(20_000)
    assert any(b"rival" in each.block.body for *_, each in group.messages("proposal") if each.height == 1)
    for voter in (2, 3):
        assert group.replicas[voter].rejections["unjustified"]
        assert group.decided_ids(voter) == ["first", "rival"]


def test_a_restarted_voter_prepares_no_second_block_in_view_0():
    group, rival = decided_by_the_leader_alone(), ReplicaGroup()
    rival.submit(0, "rival")
    group.restart(2)
    group.deliver(0, [2], proposal=rival.messages("proposal")[0][2])
    prepared = {each.digest for sender, _, each in group.messages("statement") if sender == 2}
    assert prepared == {group.replicas[0].chain.head}
