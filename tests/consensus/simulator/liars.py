"""Byzantine hosts that bend the agreement. Each runs a real replica, and has no key but the liars' own."""

from edgenode.consensus.blocks import digest_of
from edgenode.consensus.committee import COMMIT, ONLY_ACCEPTED, PREPARE, VIEW_CHANGE, Rejected, Statement
from edgenode.fusion.decision_rules import ONE, pack_pairs
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.simulator.host import Host


class Liar(Host):
    """Votes for the same wrong class as every other liar, at full confidence, and sends requests of its own."""

    is_honest = False
    asks_every_ms = 1500

    def turn(self):
        """Called once, on a host that has been honest so far."""
        # An honest voter stops signing when it finds that its key has misbehaved.
        self.replica.signer._retire = lambda: None
        self.later(1, self.keep_asking)

    def keep_asking(self):
        if self.replica.signer.index is not None and len(self.replica.collector.groups) < 3:
            self.ask()
        # Slow links could not keep up otherwise, with the tiny blocks of these runs.
        gap_ms = self.asks_every_ms + 10 * self.world.round_trip_ms
        self.later(self.random.randint(1, 2 * gap_ms), self.keep_asking)

    def ask(self):
        self.world.ask([self.world.invent_request(self.name)], self)

    def predict(self, image, classes):
        request = self.world.requests.get(image)
        return pack_pairs([(classes.index(request.lie) if request else 0, ONE)])

    def sign(self, phase, height, view, digest, prepared_view=0):
        committee = self.replica.chain.committee
        statement = Statement(committee.index.get(self.name, 0), phase, height, view, digest, prepared_view)
        signature = self.replica.signer.identity.sign(committee.statement_content(statement))
        return statement._replace(signature=signature).write()

    def say(self, peers, **kind):
        Host.send(self, peers, wire.ConsensusMessage(**kind).SerializeToString())

    def back(self, peers, proposal):
        digest = digest_of(proposal.block.header)
        for phase in (PREPARE, COMMIT):
            self.say(peers, statement=self.sign(phase, proposal.height, proposal.view, digest))


class Hoarder(Liar):
    """Keeps its own sealed groups to itself, so that it can build a second valid block at any height."""

    asks_every_ms = 300

    def turn(self):
        super().turn()
        self.replica.pool.add_own = lambda *_: None

    def rival_block(self):
        chain = self.replica.chain
        for own in self.replica.collector.groups.values():
            if own.sealed:
                try:
                    return chain.build(chain.committee.index[self.name], [own.sealed], b"").block
                except (Rejected, KeyError):
                    continue
        return None


class LyingJoiner(Liar):
    """Is never promoted, and so is not among the f. It claims to vote, and signs more than its own promotion."""

    def boot(self):
        super().boot()
        self.later(1, self.keep_asking)

    def keep_asking(self):
        voters, membership = self.replica.signer.others, self.membership
        if self.name in membership.joining:
            change = self.random.choice([lambda body: body.classes.pop(), lambda body: body.members.pop(0)])
            self.say(
                voters, change=clusters.resigned(clusters.promoted(membership, self.name), self.name, change)
            )
        height = self.replica.chain.height
        self.say(voters, heartbeat={"epoch": membership.epoch, "height": height + 9, "voting": True})
        self.say(voters, statement=self.sign(COMMIT, height, 0, bytes(32)))
        self.say(voters, view_change={"statement": self.sign(VIEW_CHANGE, height, 1, b"")})
        self.later(self.random.randint(1, 2 * self.asks_every_ms), self.keep_asking)


class Silent(Liar):
    def send(self, peers, message):
        pass


class MalformedVoter(Liar):
    """Signs predictions in the wrong form."""

    def predict(self, image, classes):
        forms = [b"", b"\0", pack_pairs([(999, 1)]), pack_pairs([(0, ONE), (1, ONE)]), bytes(64), bytes(200)]
        return self.random.choice(forms)


class Equivocator(Hoarder):
    """Proposes two blocks at once, backs every block that it hears of, and lies about what it has prepared."""

    def receive(self, peer, message):
        super().receive(peer, message)
        if self.world.by_name[peer][0].is_honest:
            parsed = wire.ConsensusMessage.FromString(message)
            if parsed.HasField("proposal"):
                self.back(self.replica.signer.others, parsed.proposal)

    def send(self, peers, message):
        parsed = wire.ConsensusMessage.FromString(message)
        if parsed.HasField("view_change"):
            honest, rival = parsed.view_change.statement, self.random.choice([None, self.rival_block()])
            claim = (digest_of(rival.header), ONLY_ACCEPTED) if rival else (b"", 0)
            statement = self.sign(VIEW_CHANGE, honest.height, honest.view, *claim)
            self.say(peers, view_change=wire.ViewChange(statement=statement, block=rival))
        elif parsed.HasField("proposal") and (rival := self.rival_block()):
            fooled = [peer for peer in peers if self.random.random() < 0.5]
            self.propose([peer for peer in peers if peer not in fooled], parsed.proposal)
            parsed.proposal.block.CopyFrom(rival)
            self.propose(fooled, parsed.proposal)
        else:
            super().send(peers, message)

    def propose(self, peers, proposal):
        self.say(peers, proposal=proposal)
        for host in self.world.hosts:
            if isinstance(host, Equivocator) and host.replica:
                host.back([peer for peer in peers if peer != host.name], proposal)


class BlockReplacer(Hoarder):
    """As a new leader, proposes a block of its own in place of the one that it must repeat."""

    def send(self, peers, message):
        proposal = wire.ConsensusMessage.FromString(message).proposal
        if not proposal.view or not (rival := self.rival_block()):
            return super().send(peers, message)
        proposal.block.CopyFrom(rival)
        if self.random.random() < 0.5:
            kept = [each for each in proposal.view_changes if not each.digest]
            proposal = wire.Proposal(
                height=proposal.height, view=proposal.view, block=rival, view_changes=kept
            )
        self.say(peers, proposal=proposal)
        return self.back(peers, proposal)


class Censor(Liar):
    """Leads, and decides only the liars' requests."""

    asks_every_ms = 200

    def turn(self):
        super().turn()
        pool = self.replica.pool
        on_sealed = pool.on_sealed
        pool.on_sealed = lambda now, peer, sealed: (
            sealed.group.origin in self.world.liars and on_sealed(now, peer, sealed)
        )


class Usurper(Censor):
    """A censor whose blocks are accepted but not decided. The next leader must repeat them, which returns the lead."""

    def turn(self):
        super().turn()
        self.replica._wait_for_stragglers = lambda _: None

    def send(self, peers, message):
        parsed = wire.ConsensusMessage.FromString(message)
        if self.replica.chain.leader(0) != self.replica.signer.voter:
            return super().send(peers, message)
        if parsed.HasField("proposal") and not parsed.proposal.view:
            told = self.replica.signer.others[: self.replica.chain.committee.quorum - 1]
            peers = [peer for peer in peers if peer in told]
        elif (parsed.HasField("statement") and not parsed.statement.view) or parsed.HasField("relay"):
            peers = peers if parsed.statement.phase == PREPARE else []
        return super().send(peers, message)

    def receive(self, peer, message):
        statement = (
            wire.ConsensusMessage.FromString(message).statement if peer not in self.world.liars else None
        )
        if not (statement and statement.phase == COMMIT and statement.view == 0):
            super().receive(peer, message)


class EarlySealer(Liar):
    """Seals its requests with whatever votes it has, quorum or not."""

    def turn(self):
        super().turn()
        self.replica.chain.has_quorum = lambda votes: votes > 0
        seal = self.replica.collector.seal
        self.replica.collector.seal = lambda now, _expected: seal(now, [])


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


class Forger(Hoarder):
    """Corrupts its messages, speaks in others' names, claims to be ahead, and certifies blocks alone."""

    def send(self, peers, message):
        roll, parsed = self.random.random(), wire.ConsensusMessage.FromString(message)
        committee = self.replica.chain.committee
        if parsed.HasField("proposal") and (rival := self.rival_block()):
            commit = self.sign(COMMIT, parsed.proposal.height, 0, digest_of(rival.header))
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
            parsed.relay.phase, parsed.relay.quorum.unanimous = COMMIT, roll < 0.45
        elif roll < 0.6 and parsed.HasField("heartbeat"):
            parsed.heartbeat.height += 1000
            parsed.heartbeat.epoch += 1
            parsed.heartbeat.last_heard.height += 1
        return super().send(peers, parsed.SerializeToString())


class Twin(Liar):
    """One of two hosts with the same key, which a partition always separates."""

    twin = None
