"""Replicas driven by hand, with no delay, for scenarios short enough to read."""

from edgenode.consensus import Verifier, archive
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.certificates import issue
from edgenode.consensus.chain import ProtocolParameters
from edgenode.consensus.collector import OwnRequest
from edgenode.consensus.committee import Committee, Statement
from edgenode.consensus.effects import Decided
from edgenode.consensus.replica import Replica, SavedState
from edgenode.consensus.requests import RequestGroup, Subject, key_of
from edgenode.consensus.votes import ModelVote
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


def request_group(origin, *request_ids, requester="client-0"):
    return RequestGroup.of(f"node-{origin}", 0, [subject(each, requester=requester) for each in request_ids])


def vote_for(label):
    return pack_pairs([(clusters.CLASSES.index(label), 60_000)])


def encode(**kind):
    return wire.ConsensusMessage(**kind).SerializeToString()


class ReplicaGroup:
    def __init__(self, size=4, membership=None, **parameters):
        self.membership = membership or clusters.founding(size)
        self.names = clusters.names(size)
        self.parameters = ProtocolParameters(**parameters)
        self.replicas = [
            Replica(self.membership, clusters.identity(name), SavedState(), self.parameters)
            for name in self.names
        ]
        self.writes = [[] for _ in self.names]
        self.now, self.sent, self.decided = 0, [], [[] for _ in self.names]
        self.withdrawn = []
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

    def restart(self, voter, known=None):
        """It keeps only what it wrote. `known` is the list that it joined with."""
        disk = self.disk(voter)
        saved = SavedState(disk.snapshot(0) if disk.height else None, disk.round)
        identity = clusters.identity(self.names[voter])
        self.replicas[voter] = Replica(self.membership, identity, saved, self.parameters, known)
        for name in self.names:
            self.replicas[voter].set_reachable(name, True)

    def deliver(self, sender, receivers, **kind):
        """A message made by hand, which `passes` does not see."""
        for receiver in receivers:
            self.replicas[receiver].receive(self.now, self.names[sender], encode(**kind))
        self.settle()

    def messages(self, kind):
        """Sender, receiver and content of each one sent so far, whether or not it passed."""
        return [(*link, getattr(message, kind)) for *link, message in self.sent if message.HasField(kind)]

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

    def decisions(self, voter):
        return list(map(Verifier([self.membership]).verify, self.certificates(voter)))

    def decided_ids(self, voter):
        return [each.request_id for each in self.decisions(voter)]

    def disk(self, voter, blocks_kept=1000):
        disk = Disk(blocks_kept)
        for record in self.writes[voter]:
            disk.write(record)
        return disk

    def sign(self, voter, phase, view, digest=b"", prepared_view=0, height=1):
        statement = Statement(voter, phase, height, view, digest, prepared_view)
        content = Committee(self.membership).statement_content(statement)
        return statement._replace(signature=clusters.private_key(self.names[voter]).sign(content)).write()

    def sign_vote(self, voter, group_digest, predictions):
        content = Committee(self.membership).vote_content(
            ModelVote(b"model", predictions).content(group_digest)
        )
        signature = clusters.private_key(self.names[voter]).sign(content)
        return wire.GroupVote(
            voter=voter, model_digest=b"model", predictions=predictions, signature=signature
        )

    def tally(self, requests, voters=(0, 1, 2), height=1):
        votes = [self.sign_vote(voter, requests.digest, [FIRE] * len(requests.keys)) for voter in voters]
        for vote in votes:
            if self.names[vote.voter] == requests.origin:
                vote.signature = b""
        return wire.Tally(height=height, group=requests.content, votes=votes)

    def seal(self, signer, tally):
        content = tally if isinstance(tally, bytes) else tally.SerializeToString()
        signature = clusters.private_key(self.names[signer]).sign(
            Committee(self.membership).seal_content(content)
        )
        return wire.SealedVotes(tally=content, signature=signature)

    def _step(self, voter):
        replica = self.replicas[voter]
        if voter in self.predictions:
            while taken := replica.queue.take(self.now, 10_000):
                replica.scored(self.now, taken, b"model", [self.predictions[voter]] * len(taken))
        effects = replica.step(self.now)
        self.writes[voter] += effects.writes
        self.withdrawn += effects.withdrawn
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
