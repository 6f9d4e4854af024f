"""Ways for a lying leader to keep an honest origin's request from being decided in time."""

from edgenode.consensus.committee import COMMIT, PREPARE, VIEW_CHANGE
from edgenode.consensus.votes import SealedGroup
from edgenode.wire import consensus_pb2 as wire
from tests.consensus.driven_liar import CLIENT_TIMEOUT_MS, liars_seal, mute
from tests.consensus.replica_group import ReplicaGroup

LIAR, NEXT_LEADER, ORIGIN = 0, 1, 2


def propose(group, seal, receivers):
    chain = group.replicas[ORIGIN].chain
    candidate = chain.build(LIAR, [SealedGroup.read(seal)], b"")
    group.deliver(LIAR, receivers, proposal=wire.Proposal(height=chain.height, block=candidate.block))
    return candidate


def lead(group, seal):
    """An ordinary slow-path height with the liar as its leader."""
    candidate = propose(group, seal, [1, 2, 3])
    height, digest = candidate.header.height, candidate.digest
    for phase in (PREPARE, COMMIT):
        heard = [each for _, receiver, each in group.messages("statement") if receiver == LIAR]
        heard = [*heard, group.sign(LIAR, phase, 0, digest, height=height)]
        signed = {s.voter: s.signature for s in heard if (s.phase, s.view, s.digest) == (phase, 0, digest)}
        quorum = wire.Quorum(voters=signed, signatures=signed.values())
        group.deliver(
            LIAR, [1, 2, 3], relay=wire.Relay(phase=phase, height=height, digest=digest, quorum=quorum)
        )


def ask_for_view(group, view, receivers):
    statement = group.sign(LIAR, VIEW_CHANGE, view, height=group.replicas[ORIGIN].chain.height)
    group.deliver(LIAR, receivers, view_change=wire.ViewChange(statement=statement))


def test_one_liar_cannot_teach_the_cluster_to_wait_for_it():
    group = ReplicaGroup()
    mute(group, LIAR)
    for timeout_ms in (1000, 2000, 4000):
        propose(group, liars_seal(group, LIAR, f"bait-{timeout_ms}"), [2, 3])
        # With the liar's view change, two of four name the block: view 1 has nothing to propose.
        ask_for_view(group, 1, [NEXT_LEADER])
        group.wait(timeout_ms + timeout_ms // 2 + 50)
        # Without it, two of three do: the block is repeated, and returns the lead to the liar.
        ask_for_view(group, 2, [NEXT_LEADER])

    late = []
    for number in range(5):
        group.submit(ORIGIN, f"victim-{number}")
        group.wait(7900)
        lead(group, liars_seal(group, LIAR, f"own-{number}"))
        group.wait(CLIENT_TIMEOUT_MS - 7900)
        if f"victim-{number}" not in group.decided_ids(ORIGIN):
            late.append(number)
            group.wait(15_800 - CLIENT_TIMEOUT_MS)
            lead(group, [each for sender, _, each in group.messages("sealed") if sender == ORIGIN][-1])
    assert not late


def test_an_idle_cluster_does_not_climb_to_a_long_view_of_the_liars():
    group = ReplicaGroup()
    mute(group, LIAR)
    propose(group, liars_seal(group, LIAR, "bait"), [ORIGIN])
    for view, timeout_ms in [(1, 1000), (2, 2000), (3, 4000), (4, 8000)]:
        ask_for_view(group, view, [1, 2, 3])
        group.wait(timeout_ms)
    group.submit(ORIGIN, "victim")
    group.wait(CLIENT_TIMEOUT_MS)
    assert "victim" in group.decided_ids(ORIGIN), [each.agreement.view for each in group.replicas]


def test_a_liars_seals_do_not_keep_an_origins_own_from_the_other_voters():
    group = ReplicaGroup()
    mute(group, LIAR)
    seals = [liars_seal(group, LIAR, f"filler-{number}") for number in range(1400)]
    for turn in range(6):
        # Said again before they expire.
        for seal in seals:
            group.deliver(LIAR, [NEXT_LEADER], sealed=seal)
        if turn == 0:
            group.submit(NEXT_LEADER, "victim")
        group.wait(20_000)
        group.sent.clear()
    assert "victim" in group.decided_ids(NEXT_LEADER), "undecided after 120 s"
