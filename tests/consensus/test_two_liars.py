"""Two liars of seven that lead in turn, in a fresh cluster whose timeout has not grown."""

from edgenode.consensus.committee import COMMIT, PREPARE
from edgenode.consensus.votes import SealedGroup
from edgenode.wire import consensus_pb2 as wire
from tests.consensus.driven_liar import CLIENT_TIMEOUT_MS
from tests.consensus.replica_group import FIRE, ReplicaGroup, request_group

HONEST = range(2, 7)


def lead(group, liar, view, request_id):
    """It gets honest votes on a request of its own, and has that decided."""
    asked = request_group(liar, request_id, requester=f"node-{liar}")
    group.deliver(liar, HONEST, requests={"group": asked.content, "images": [request_id.encode()]})
    votes = [each.vote for *_, each in group.messages("vote") if each.group_digest == asked.digest]
    votes = [wire.GroupVote(voter=liar, predictions=[FIRE]), *sorted(votes, key=lambda each: each.voter)]
    seal, chain = (
        group.seal(liar, wire.Tally(height=1, group=asked.content, votes=votes)),
        group.replicas[2].chain,
    )
    candidate, height = chain.build(liar, [SealedGroup.read(seal)], b""), chain.height
    changes = {
        s: e.statement
        for s, _, e in group.messages("view_change")
        if s in HONEST and e.statement.height == height
    }
    proposal = wire.Proposal(height=height, view=view, block=candidate.block, view_changes=changes.values())
    group.deliver(liar, HONEST, proposal=proposal)
    for phase in (PREPARE, COMMIT):
        signed = {
            s.voter: s.signature
            for *_, s in group.messages("statement")
            if (s.phase, s.digest) == (phase, candidate.digest)
        }
        quorum = wire.Quorum(view=view, voters=signed, signatures=signed.values())
        group.deliver(
            liar, HONEST, relay=wire.Relay(phase=phase, height=height, digest=candidate.digest, quorum=quorum)
        )


def test_two_liars_hold_a_request_for_twice_as_long_as_one():
    group = ReplicaGroup(7)
    group.passes = lambda sender, *_: sender in HONEST
    group.submit(3, "victim")
    group.wait(200)
    turns = [(0, 0, 950), (0, 0, 950), (0, 0, 950), (1, 1, 2900), (1, 0, 1450), (1, 0, 1450), (1, 0, 1950)]
    for number, (liar, view, wait_ms) in enumerate(turns):
        group.wait(wait_ms)
        if "victim" in group.decided_ids(3):
            break
        lead(group, liar, view, f"own-{number}")
    while "victim" not in group.decided_ids(3):
        group.wait(50)
    assert group.now < CLIENT_TIMEOUT_MS
