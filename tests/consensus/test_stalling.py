"""Ways for a lying leader to keep an honest origin's request from being decided in time."""

from itertools import count

from edgenode.consensus.committee import COMMIT, PREPARE, VIEW_CHANGE
from edgenode.consensus.votes import SealedGroup
from edgenode.wire import consensus_pb2 as wire
from tests.consensus.driven_liar import CLIENT_TIMEOUT_MS, call_origin, liars_seal, mute
from tests.consensus.replica_group import ReplicaGroup

LIAR, NEXT_LEADER, ORIGIN, HONEST = 0, 1, 2, (1, 2, 3)


def propose(group, seal, receivers):
    chain = group.replicas[ORIGIN].chain
    candidate = chain.build(LIAR, [SealedGroup.read(seal)], b"")
    group.deliver(LIAR, receivers, proposal=wire.Proposal(height=chain.height, block=candidate.block))
    return candidate


def lead(group, seal, view=0, proposed_to=HONEST):
    """One height, which the liar leads in that view."""
    chain = group.replicas[2].chain
    candidate, height = chain.build(LIAR, [SealedGroup.read(seal)], b""), chain.height
    changes = {
        each.statement.voter: each.statement
        for *_, each in group.messages("view_change")
        if (each.statement.height, each.statement.view) == (height, view) and each.statement.voter != LIAR
    }
    proposal = wire.Proposal(height=height, view=view, block=candidate.block, view_changes=changes.values())
    group.deliver(LIAR, proposed_to, proposal=proposal)
    digest = candidate.digest
    for phase in (PREPARE, COMMIT):
        heard = [each for _, receiver, each in group.messages("statement") if receiver == LIAR]
        heard = [*heard, group.sign(LIAR, phase, view, digest, height=height)]
        signed = {s.voter: s.signature for s in heard if (s.phase, s.view, s.digest) == (phase, view, digest)}
        quorum = wire.Quorum(view=view, voters=signed, signatures=signed.values())
        group.deliver(
            LIAR, proposed_to, relay=wire.Relay(phase=phase, height=height, digest=digest, quorum=quorum)
        )
    return wire.CertifiedBlocks(blocks=[wire.CertifiedBlock(block=candidate.block, commits=quorum)])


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


def given_up_seal(group, origin, request_id):
    """The leading liar asks an honest origin with a short timeout, and keeps the seal that only it is sent."""
    call_origin(group, origin, f"node-0@node-{origin}", [request_id], 240)
    group.settle()
    group.wait(600)
    return [each for sender, to, each in group.messages("sealed") if (sender, to) == (origin, LIAR)][-1]


def test_an_honest_leader_orders_a_seal_of_its_own_that_it_had_given_up():
    group = ReplicaGroup()
    mute(group, LIAR)
    bait = given_up_seal(group, 1, "bait")
    group.submit(2, "first")
    group.wait(3000)
    assert group.replicas[2].agreement.leader == 1
    group.deliver(LIAR, [2, 3], sealed=bait)
    group.wait(3000)
    assert group.replicas[2].agreement.leader == 1, "an honest, timely leader was unseated"


def test_one_liar_cannot_take_the_lead_again_and_again_and_outlast_the_client():
    group, numbers, waits = ReplicaGroup(), count(), []
    mute(group, LIAR)
    baits = {
        origin: [given_up_seal(group, origin, f"bait-{origin}-{n}") for n in range(6)] for origin in HONEST
    }
    group.submit(2, "first")
    group.wait(3000)
    watched = group.replicas[2]
    for turn in range(5):
        # Unseat each honest leader, until the view is the liar's.
        for _ in range(3):
            if (leader := watched.agreement.leader) != LIAR and baits[leader]:
                group.deliver(LIAR, [each for each in HONEST if each != leader], sealed=baits[leader].pop())
                end = group.now + 5000
                while watched.agreement.leader == leader and group.now < end:
                    group.wait(50)
                if watched.agreement.leader != LIAR:
                    group.wait(300)
        start, victim = group.now, f"victim-{turn}"
        group.submit(2, victim)
        while victim not in group.decided_ids(2):
            view = watched.agreement.view
            if watched.agreement.leader != LIAR:
                group.wait(50)
                continue
            # Two honest voters and the liar are a quorum, so the quickest of the three may leave.
            timeout_ms = (
                sorted(group.replicas[each]._pacemaker._first_timeout_ms for each in HONEST)[1] << view
            )
            group.wait(timeout_ms - 150)
            lead(group, liars_seal(group, LIAR, f"own-{next(numbers)}"), view)
        waits.append(group.now - start)
        group.sent.clear()
    assert max(waits) < CLIENT_TIMEOUT_MS, waits


def test_a_proposal_shown_only_to_the_origin_does_not_keep_its_seal_from_the_others():
    group = ReplicaGroup()
    mute(group, LIAR)
    group.submit(1, "victim")
    group.wait(200)
    victim = SealedGroup.read([each for sender, _, each in group.messages("sealed") if sender == 1][-1])
    start = group.now
    for number in count():
        if "victim" in group.decided_ids(1):
            break
        if group.replicas[2].agreement.leader != LIAR:
            group.wait(50)
            continue
        chain = group.replicas[1].chain
        decoy = chain.build(LIAR, [victim], b"")
        group.deliver(LIAR, [1], proposal=wire.Proposal(height=chain.height, block=decoy.block))
        group.wait(950)
        group.deliver(LIAR, [1], blocks=lead(group, liars_seal(group, LIAR, f"own-{number}"), 0, (2, 3)))
    assert group.now - start < 5000
