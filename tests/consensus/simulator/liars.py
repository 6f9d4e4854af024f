"""Byzantine hosts. Each runs a real replica and bends what it says, with its own key alone."""

from edgenode.consensus.blocks import digest_of
from edgenode.consensus.committee import COMMIT, PREPARE, VIEW_CHANGE, Rejected, Statement
from edgenode.fusion.decision_rules import ONE, pack_pairs
from edgenode.wire import consensus_pb2 as wire
from tests.consensus.simulator.host import Host


class Liar(Host):
    """Votes for the same wrong class as every other liar, at full confidence."""

    is_honest = False

    def boot(self):
        super().boot()
        # An honest voter stops signing when it finds that its key has misbehaved.
        self.replica.signer._retire = lambda: None

    def predict(self, image, classes):
        return pack_pairs([(classes.index(self.world.requests[image].lie), ONE)])

    def sign(self, phase, height, view, digest):
        committee = self.replica.chain.committee
        statement = Statement(committee.index.get(self.name, 0), phase, height, view, digest)
        signature = self.replica.signer.identity.sign(committee.statement_content(statement))
        return statement._replace(signature=signature).write()

    def say(self, peers, **kind):
        Host.send(self, peers, wire.ConsensusMessage(**kind).SerializeToString())

    def rival_block(self, block):
        """A valid block for this height with another digest, if this host is still at that height."""
        chain, body = self.replica.chain, wire.BlockBody.FromString(block.body)
        try:
            batches = chain.check(block).batches
            proposer = chain.committee.index[self.name]
            return chain.build(proposer, body.subjects[::-1], [*batches, *batches[:1]], body.change).block
        except (Rejected, KeyError):
            return None


class Silent(Liar):
    def send(self, peers, message):
        pass


class MalformedVoter(Liar):
    """Signs predictions in the wrong form."""

    def predict(self, image, classes):
        forms = [b"", b"\0", pack_pairs([(999, 1)]), pack_pairs([(0, ONE), (1, ONE)]), bytes(400)]
        return self.random.choice(forms)


class Equivocator(Liar):
    """Proposes two blocks at once, backs every block that it hears of, and hides what it has prepared."""

    def receive(self, peer, message):
        super().receive(peer, message)
        if self.world.by_name[peer][0].is_honest:
            parsed = wire.ConsensusMessage.FromString(message)
            if parsed.HasField("proposal"):
                self.back(self.replica.signer.others, parsed.proposal.prepare)

    def send(self, peers, message):
        parsed = wire.ConsensusMessage.FromString(message)
        if parsed.HasField("view_change"):
            honest = parsed.view_change.statement
            statement = self.sign(VIEW_CHANGE, honest.height, honest.view, b"")
            self.say(peers, view_change=wire.ViewChange(statement=statement))
        elif parsed.HasField("proposal") and (rival := self.rival_block(parsed.proposal.block)):
            proposal, first = parsed.proposal, parsed.proposal.prepare
            fooled = [peer for peer in peers if self.random.random() < 0.5]
            self.propose([peer for peer in peers if peer not in fooled], proposal)
            proposal.prepare.CopyFrom(self.sign(PREPARE, first.height, first.view, digest_of(rival.header)))
            proposal.block.CopyFrom(rival)
            self.propose(fooled, proposal)
        else:
            super().send(peers, message)

    def propose(self, peers, proposal):
        self.say(peers, proposal=proposal)
        for host in self.world.hosts:
            if isinstance(host, Equivocator) and host.replica:
                host.back([peer for peer in peers if peer != host.name], proposal.prepare)

    def back(self, peers, prepare):
        for phase in (PREPARE, COMMIT):
            self.say(peers, statement=self.sign(phase, prepare.height, prepare.view, prepare.digest))


class BlockReplacer(Liar):
    """As a new leader, proposes a block of its own in place of the prepared one."""

    def send(self, peers, message):
        proposal = wire.ConsensusMessage.FromString(message).proposal
        if not proposal.HasField("prepared") or not (rival := self.rival_block(proposal.block)):
            return super().send(peers, message)
        height, view = proposal.prepare.height, proposal.prepare.view
        proposal.prepare.CopyFrom(self.sign(PREPARE, height, view, digest_of(rival.header)))
        proposal.block.CopyFrom(rival)
        if self.random.random() < 0.5:
            kept = [each for each in proposal.view_changes if not each.digest]
            proposal = wire.Proposal(prepare=proposal.prepare, block=rival, view_changes=kept)
        self.say(peers, proposal=proposal)
        return self.say(peers, statement=self.sign(COMMIT, height, view, digest_of(rival.header)))


class Censor(Liar):
    """Leads, but leaves out every other request."""

    def boot(self):
        super().boot()
        proposable = self.replica.collector.proposable
        self.replica.collector.proposable = lambda *arguments: [
            entry for entry in proposable(*arguments) if entry.key[0] % 2
        ]


class EarlyProposer(Liar):
    """Proposes requests with whatever votes it has, quorum or not."""

    def boot(self):
        super().boot()
        self.replica.chain.has_quorum = lambda votes: votes > 0
        proposable = self.replica.collector.proposable
        self.replica.collector.proposable = lambda now, _expected: proposable(now, [])


class PartialRelay(Liar):
    """Leads, but relays each quorum to only some."""

    def send(self, peers, message):
        if wire.ConsensusMessage.FromString(message).HasField("relay"):
            peers = [peer for peer in peers if self.random.random() < 0.3]
        super().send(peers, message)


class Replayer(Liar):
    """Says again, later and to anyone, what it has heard and said."""

    def receive(self, peer, message):
        super().receive(peer, message)
        if self.world.by_name[peer][0].is_honest:
            self.replay(message)

    def send(self, peers, message):
        super().send(peers, message)
        self.replay(message)

    def replay(self, message):
        if self.random.random() < 0.2:
            peers = [self.random.choice(self.world.hosts).name]
            self.later(self.random.randrange(3000), super().send, peers, message)


class Forger(Liar):
    """Corrupts its messages, speaks in others' names, claims to be ahead, and certifies blocks alone."""

    def send(self, peers, message):
        roll, parsed = self.random.random(), wire.ConsensusMessage.FromString(message)
        committee = self.replica.chain.committee
        if parsed.HasField("proposal") and (rival := self.rival_block(parsed.proposal.block)):
            commit = self.sign(COMMIT, parsed.proposal.prepare.height, 0, digest_of(rival.header))
            voters = range(committee.size) if roll < 0.5 else [commit.voter] * committee.size
            commits = wire.Quorum(voters=voters, signatures=[commit.signature] * committee.size)
            self.say(peers, blocks={"blocks": [wire.CertifiedBlock(block=rival, commits=commits)]})
        elif roll < 0.3:
            corrupted = bytearray(message)
            corrupted[self.random.randrange(len(message))] ^= 1 << self.random.randrange(8)
            return super().send(peers, bytes(corrupted))
        elif roll < 0.6 and parsed.HasField("statement"):
            parsed.statement.voter = self.random.randrange(committee.size + 1)
        elif roll < 0.6 and parsed.HasField("relay"):
            parsed.relay.phase = COMMIT
        elif roll < 0.6 and parsed.HasField("heartbeat"):
            parsed.heartbeat.height += 1000
            parsed.heartbeat.last_heard.height += 1
        return super().send(peers, parsed.SerializeToString())


class Twin(Liar):
    """One of two hosts with the same key, which a partition always separates."""

    twin = None


BEHAVIOURS = [
    Liar,
    Silent,
    MalformedVoter,
    Equivocator,
    BlockReplacer,
    Censor,
    EarlyProposer,
    PartialRelay,
    Replayer,
    Forger,
    Twin,
]
