"""Replicas driven by hand, with no delay, for scenarios short enough to read."""

from edgenode.consensus import archive
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.certificates import issue
from edgenode.consensus.chain import ProtocolParameters
from edgenode.consensus.collector import OwnRequest
from edgenode.consensus.committee import Committee, Statement
from edgenode.consensus.effects import Decided
from edgenode.consensus.replica import Replica, SavedState
from edgenode.consensus.requests import Subject, key_of
from edgenode.fusion.decision_rules import pack_pairs
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.disk import Disk

FIRE = pack_pairs([(0, 50_000), (1, 10_000)])


def subject(request_id, rule="robust", requester="client-0"):
    """Its image is the bytes of its id."""
    return Subject(
        request_id, digest_of(request_id.encode()), digest_of(b"original"), rule, requester
    ).encode()


def encode(**kind):
    return wire.ConsensusMessage(**kind).SerializeToString()


class ReplicaGroup:
    def __init__(self, size=4, membership=None, **parameters):
        self.membership = membership or clusters.founding(size)
        self.names = clusters.names(size)
        self.replicas = [
            Replica(self.membership, clusters.identity(name), SavedState(), ProtocolParameters(**parameters))
            for name in self.names
        ]
        self.now, self.sent, self.decided = 0, [], [[] for _ in self.names]
        self.predictions = dict.fromkeys(range(size), FIRE)
        self.passes = lambda sender, receiver, message: True
        for replica in self.replicas:
            for name in self.names:
                replica.set_reachable(name, True)
        self.settle()

    def submit(self, origin, *request_ids, requester="client-0", rule="robust"):
        """As the SDK asks: with the requester's signature, unless the origin asks on its behalf."""
        replica, subjects = self.replicas[origin], [subject(each, rule, requester) for each in request_ids]
        keys, signer = list(map(key_of, subjects)), requester.rpartition("@")[2]
        signed = clusters.authorization(
            self.membership, signer, self.names[origin], keys, replica.chain.height - 1
        )
        requests = list(map(OwnRequest, subjects, keys, (each.encode() for each in request_ids)))
        assert not replica.collector.submit(self.now, requester, requests, signed, 10**9)
        self.settle()

    def settle(self):
        while sum(self._step(voter) for voter in range(len(self.names))):
            pass

    def wait(self, milliseconds):
        end = self.now + milliseconds
        while self.now < end:
            self.now = max(self.now + 1, min(end, *(replica.wake_at for replica in self.replicas)))
            self.settle()

    def certificates(self, voter):
        return [
            issue(block.certified, block.decisions, block.tree, index)
            for block in self.decided[voter]
            for index in range(len(block.keys))
        ]

    def disk(self, voter, blocks_kept=1000):
        disk = Disk(blocks_kept)
        for decided in self.decided[voter]:
            disk.write(decided)
        return disk

    def sign(self, voter, phase, view, digest=b"", prepared_view=0, height=1):
        statement = Statement(voter, phase, height, view, digest, prepared_view)
        content = Committee(self.membership).statement_content(statement)
        return statement._replace(signature=clusters.private_key(self.names[voter]).sign(content)).write()

    def _step(self, voter):
        replica = self.replicas[voter]
        if voter in self.predictions:
            while taken := replica.queue.take(self.now, 10_000):
                replica.scored(self.now, taken, b"model", [self.predictions[voter]] * len(taken))
        effects = replica.step(self.now)
        self.decided[voter] += [each for each in effects.writes if isinstance(each, Decided)]
        for peer, query in effects.queries:
            effects.sends += [([peer], each) for each in archive.answer(self.disk(voter), query)]
        for peers, message in effects.sends + effects.after_store:
            parsed = wire.ConsensusMessage.FromString(message)
            for receiver in (self.names.index(peer) for peer in peers if peer in self.names):
                self.sent.append((voter, receiver, parsed))
                if self.passes(voter, receiver, parsed):
                    self.replicas[receiver].receive(self.now, self.names[voter], message)
        return len(effects.sends + effects.after_store + effects.writes)
