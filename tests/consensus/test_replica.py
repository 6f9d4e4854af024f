from collections import Counter

import pytest

from edgenode import limits
from edgenode.consensus import Verifier, crashes_tolerated, liars_tolerated, quorum_size
from edgenode.consensus.blocks import Header, digest_of
from edgenode.consensus.committee import COMMIT, PREPARE, VIEW_CHANGE, verify_ed25519
from edgenode.consensus.votes import split_votes
from edgenode.limits import NODES_MAX
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.replica_group import FIRE, ReplicaGroup, encode, subject


def decisions(group, voter):
    return [Verifier([group.membership]).verify(each) for each in group.certificates(voter)]


def test_any_two_quorums_share_an_honest_voter_and_the_honest_make_one():
    for size in range(1, NODES_MAX + 1):
        assert 2 * quorum_size(size) - size > liars_tolerated(size)
        assert liars_tolerated(size) <= crashes_tolerated(size) == size - quorum_size(size)
    tolerated = [(liars_tolerated(size), crashes_tolerated(size)) for size in (1, 3, 4, 7, 16)]
    assert tolerated == [(0, 0), (0, 1), (1, 1), (2, 2), (5, 5)]


def test_a_healthy_cluster_uses_no_timer_shows_votes_only_to_the_leader_and_checks_each_signature_once():
    checked = Counter()

    def verify(key, signature, content):
        checked[signature] += 1
        return verify_ed25519(key, signature, content)

    group = ReplicaGroup(verify=verify)
    group.submit(1, *map(str, range(32)))
    assert [len(group.certificates(voter)) for voter in range(4)] == [32] * 4
    assert {receiver for _, receiver, message in group.sent if message.HasField("votes")} == {0}
    # One batch of votes, one prepare and one commit from each, checked at most once by each of the others.
    assert len(checked) <= 3 * 4 and max(checked.values()) == 3


def test_a_large_cluster_sends_seven_messages_a_voter_for_a_block():
    group = ReplicaGroup(16)
    group.sent.clear()
    group.submit(0, "a")
    assert [len(group.certificates(voter)) for voter in range(16)] == [1] * 16
    assert len(group.sent) == 7 * 15


@pytest.mark.parametrize("phase", [PREPARE, COMMIT])
def test_a_leader_that_relays_nothing_delays_a_block_by_one_resend_and_one_fetch(phase):
    group = ReplicaGroup(7)
    group.passes = lambda sender, receiver, message: message.relay.phase != phase
    group.submit(1, "a")
    assert not group.certificates(1)
    group.wait(limits.RESEND_MS + limits.FETCH_GRACE_MS)
    assert [len(group.certificates(voter)) for voter in range(7)] == [1] * 7


def test_a_relay_counts_only_with_a_quorum_of_sound_signatures():
    group = ReplicaGroup(7)
    group.passes = lambda sender, receiver, message: message.relay.phase != COMMIT
    group.submit(1, "a")
    sound = next(message.relay for _, _, message in group.sent if message.relay.phase == COMMIT)
    prepares = next(message.relay for _, _, message in group.sent if message.relay.phase == PREPARE)
    voters, signatures = sound.quorum.voters[:], sound.quorum.signatures[:]
    spoilt = [
        wire.Quorum(voters=voters[1:], signatures=signatures[1:]),
        wire.Quorum(voters=voters[:1] * 5, signatures=signatures[:1] * 5),
        wire.Quorum(voters=voters, signatures=signatures[::-1]),
        prepares.quorum,
    ]
    for quorum in [*spoilt, sound.quorum]:
        assert not group.certificates(1)
        relay = wire.Relay(phase=COMMIT, height=1, digest=sound.digest, quorum=quorum)
        group.replicas[1].receive(group.now, "node-0", encode(relay=relay))
        group.settle()
    assert len(group.certificates(1)) == 1


def test_an_idle_cluster_is_nearly_silent():
    group = ReplicaGroup()
    group.submit(1, "a")
    group.wait(20_000)
    group.sent.clear()
    group.wait(10 * limits.IDLE_HEARTBEAT_MS)
    assert Counter(message.WhichOneof("kind") for _, _, message in group.sent) == {"heartbeat": 10 * 4 * 3}


@pytest.mark.parametrize(("link_breaks", "simulated_ms"), [(True, 100), (False, 1500)])
def test_a_dead_leader_is_replaced_once(link_breaks, simulated_ms):
    group = ReplicaGroup()
    group.passes = lambda sender, receiver, _: 0 not in (sender, receiver)
    for replica in group.replicas[1:] if link_breaks else ():
        replica.set_reachable("node-0", False)
    group.submit(2, "a")
    group.wait(simulated_ms)
    group.submit(2, "b")
    assert [each.request_id for each in decisions(group, 2)] == ["a", "b"]


def test_an_isolated_voter_does_not_run_ahead():
    group = ReplicaGroup()
    group.passes = lambda sender, receiver, message: not message.HasField("statement")
    group.submit(1, "a")
    group.passes = lambda *_: False
    group.wait(600_000)
    assert [replica.agreement.view for replica in group.replicas] == [1] * 4


def test_a_hung_voter_delays_one_request_by_the_vote_window_and_not_the_next():
    group = ReplicaGroup()
    del group.predictions[3]
    group.submit(1, "a")
    assert decisions(group, 1) == []
    group.wait(limits.VOTE_WINDOW_MS)
    group.submit(1, "b")
    assert [each.omissions for each in decisions(group, 1)] == [("node-3",)] * 2


def test_a_leader_that_decides_other_requests_cannot_starve_one():
    group = ReplicaGroup()
    proposable = group.replicas[0].collector.proposable
    group.replicas[0].collector.proposable = lambda *arguments: [
        entry for entry in proposable(*arguments) if entry.subject != subject("victim")
    ]
    group.submit(2, "victim")
    for number in range(25):
        group.submit(0, str(number))
        group.wait(200)
    assert "victim" in [each.request_id for each in decisions(group, 2)]


def test_a_leader_serves_origins_in_turn_and_only_for_its_term():
    group = ReplicaGroup(block_requests=2, term_heights=3)
    group.passes = lambda sender, receiver, message: not message.HasField("statement")
    group.submit(1, "first")
    group.submit(1, "a1", "a2", "a3")
    group.submit(2, "b1")
    group.passes = lambda *_: True
    group.wait(limits.RESEND_MS)
    assert [each.request_id for each in decisions(group, 3)] == ["first", "a1", "b1", "a2", "a3"]
    headers = [
        Header.decode(wire.CertifiedHeader.FromString(each.certified).header) for each in group.decided[3]
    ]
    assert [each.proposer for each in headers] == [0, 0, 1]


class TestProposals:
    """Node 3 is shown proposals made by hand."""

    def setup_method(self):
        self.group = ReplicaGroup()

    def block(self, proposer, request_id="a", voters=(0, 1, 2)):
        chain = ReplicaGroup().replicas[proposer].chain
        chain.has_quorum = lambda votes: True
        batches = [self.group.votes(voter, [subject(request_id)]) for voter in voters]
        return chain.build(proposer, [subject(request_id)], batches, b"").block

    def prepares(self, view, block, voters=(0, 1, 2)):
        signatures = [
            self.group.sign(voter, PREPARE, view, digest_of(block.header)).signature for voter in voters
        ]
        return wire.Quorum(view=view, voters=voters, signatures=signatures)

    def view_change(self, voter, view, prepared_view=0, block=None):
        return self.group.sign(
            voter, VIEW_CHANGE, view, digest_of(block.header) if block else b"", prepared_view
        )

    def verdict(self, sender, view, block, **justification):
        prepare = self.group.sign(sender, PREPARE, view, digest_of(block.header))
        replica = self.group.replicas[3]
        replica.rejections.clear()
        replica.receive(
            0, f"node-{sender}", encode(proposal={"prepare": prepare, "block": block, **justification})
        )
        return "accepted" if replica.agreement.accepted else next(iter(replica.rejections))

    def test_only_the_leaders_sound_block_is_accepted(self):
        assert self.verdict(1, 0, self.block(1)) == "not the leader"
        assert self.verdict(0, 0, self.block(1)) == "wrong header"
        assert self.verdict(0, 0, self.block(0, voters=(0, 1))) == "too few votes"
        assert self.verdict(0, 0, self.block(0, voters=(0, 1, 1))) == "too few votes"
        assert self.verdict(0, 0, wire.Block(header=self.block(0).header)) == "empty block"
        assert self.verdict(0, 0, wire.Block(header=self.block(0).header, body=self.block(0, "b").body)) == (
            "wrong header"
        )
        assert self.verdict(0, 0, self.block(0)) == "accepted"

    def test_a_forged_vote_spoils_the_block(self):
        batches = [self.group.votes(voter, [subject("a")]) for voter in range(3)]
        batches[2].signature = batches[1].signature
        block = self.group.replicas[0].chain.build(0, [subject("a")], batches, b"").block
        assert self.verdict(0, 0, block) == "bad signature"

    def test_a_later_view_needs_a_quorum_of_its_own_view_changes(self):
        block, changes = self.block(1), [self.view_change(voter, 1) for voter in range(3)]
        assert self.verdict(1, 1, block) == "unjustified"
        assert self.verdict(1, 1, block, view_changes=[*changes[:2], changes[1]]) == "unjustified"
        assert self.verdict(1, 5, block, view_changes=changes) == "unjustified"
        assert self.verdict(1, 1, block, view_changes=changes) == "accepted"

    def test_a_later_view_must_carry_the_highest_prepared_block(self):
        low, high, fresh = self.block(0, "low"), self.block(1, "high"), self.block(2, "fresh")
        changes = [self.view_change(0, 2, 0, low), self.view_change(1, 2, 1, high), self.view_change(2, 2)]

        def verdict(block, prepared):
            return self.verdict(2, 2, block, view_changes=changes, prepared=prepared)

        assert verdict(fresh, None) == "unjustified"
        assert verdict(low, self.prepares(0, low)) == "unjustified"
        assert verdict(fresh, self.prepares(1, high)) == "bad signature"
        assert verdict(high, self.prepares(1, high, voters=(0, 1))) == "too few signatures"
        assert verdict(high, self.prepares(1, high)) == "accepted"


def test_replayed_votes_never_decide_a_key_again():
    group = ReplicaGroup(window_keys=4)
    replay = encode(votes={"batches": [group.votes(voter, [subject("0")]).write() for voter in range(4)]})
    for number in range(8):
        group.submit(1, str(number))
        group.replicas[0].receive(group.now, "node-3", replay)
        group.settle()
    assert [each.request_id for each in decisions(group, 0)] == list("01234567")
    assert group.replicas[0].rejections == {"expired votes": 4}
    assert len(group.replicas[0].chain.window.heights) == 4


def test_another_clusters_messages_are_rejected():
    ours, theirs = ReplicaGroup(), ReplicaGroup(membership=clusters.founding(4, cluster_id=b"other"))
    theirs.submit(0, "a")
    signed = [
        (sender, message)
        for sender, receiver, message in theirs.sent
        if receiver == 1 and message.WhichOneof("kind") in ("proposal", "statement")
    ]
    for sender, message in signed:
        ours.replicas[1].receive(0, f"node-{sender}", message.SerializeToString())
    assert ours.replicas[1].rejections == {"bad signature": len(signed)}


def test_a_flood_fills_only_its_senders_quota_and_expires():
    group, quota = ReplicaGroup(), limits.PEER_PENDING_MAX_REQUESTS
    leader = group.replicas[0]
    for part in split_votes(dict.fromkeys((subject(f"junk-{each}") for each in range(2 * quota)), FIRE)):
        leader.receive(0, "node-3", encode(votes={"batches": [group.votes(3, part).write()]}))
    assert len(leader.collector.pool.entries) == quota and leader.rejections["over quota"]
    forwarded = [group.votes(voter, [subject("forwarded")]).write() for voter in (1, 2, 3)]
    leader.receive(0, "node-3", encode(votes={"batches": forwarded}))
    group.submit(1, "honest")
    group.wait(limits.PENDING_LIFETIME_MS + limits.SWEEP_MS)
    assert [each.request_id for each in decisions(group, 0)] == ["honest", "forwarded"]
    assert not leader.collector.pool.entries and not +leader.collector.pool.requests


def test_an_image_must_match_its_digest():
    replica = ReplicaGroup().replicas[0]
    replica.receive(0, "node-1", encode(requests={"subjects": [subject("a")], "images": [b"another image"]}))
    assert replica.rejections == {"wrong image": 1} and not replica.collector.pool.entries
