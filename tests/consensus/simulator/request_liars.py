"""Byzantine hosts that leave the agreement alone, and go for what is decided: requests, votes and old epochs."""

from dataclasses import replace

from edgenode.consensus import archive
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.certificates import issue
from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import COMMIT, Rejected
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.requests import Authorization, RequestGroup
from edgenode.consensus.signer import Signer
from edgenode.consensus.votes import ModelVote, SignedVote
from edgenode.limits import GROUP_MAX_REQUESTS
from edgenode.wire import consensus_pb2 as wire
from tests.consensus.disk import Disk
from tests.consensus.simulator.liars import Liar
from tests.consensus.simulator.request import as_own

FLOOD_GROUPS = 8


class Copier(Liar):
    """Withholds its vote on each request, and has a copy decided first: altered, or in its requester's name."""

    def receive(self, peer, message):
        requests = (
            wire.ConsensusMessage.FromString(message).requests if peer not in self.world.liars else None
        )
        if not requests or not requests.group:
            return super().receive(peer, message)
        group = RequestGroup.read(requests.group)
        change = self.random.choice([{}, {"rule": "qoi"}, {"original_digest": bytes(32)}])
        name = self.random.choice([group.requester, self.name, f"{group.requester}@{self.name}"])
        subjects = [each._replace(requester=name, **change) for each in group.subjects]
        copies = map(as_own, subjects, requests.images)
        undecided = [each for each in copies if each.key not in self.replica.chain.window.heights]
        stolen = Authorization(group.asked_at, requests.authorized_keys, requests.authorization)
        self.replica.collector.submit(self.world.now, name, undecided, stolen, self.world.now + 2000)
        return self.step_soon()


class Baiter(Liar):
    """Asks, through any origin, about images on which one honest voter is outvoted."""

    asks_every_ms = 400

    def ask(self):
        world = self.world
        bait = world.invent_request(self.name)
        bait.labels = dict.fromkeys(bait.labels, bait.lie) | {self.random.choice(list(bait.labels)): "clear"}
        origin = self.random.choice([self, *world.origins])
        if origin.replica:
            world.ask([bait], origin)


class Flooder(Liar):
    """Keeps every model busy with its own images, for minutes where the models are slow."""

    asks_every_ms = 20_000

    def ask(self):
        for _ in range(FLOOD_GROUPS):
            images = [self.random.randbytes(8) for _ in range(GROUP_MAX_REQUESTS)]
            subjects = [digest_of(image) * 2 + f"robust {self.name} flood".encode() for image in images]
            group = wire.Group(origin=self.name, subjects=subjects).SerializeToString()
            self.say(self.replica.signer.others, requests={"group": group, "images": images})


class Meddler(Liar):
    """Leads, and alters the body of each block that it proposes. The header matches what it has made."""

    def turn(self):
        super().turn()
        chain = self.replica.chain
        build = chain.build

        def altered(proposer, sealed, change):
            try:
                return self.alter(build, proposer, sealed, change)
            except Rejected:
                return build(proposer, sealed, change)

        chain.build = altered


class Padder(Meddler):
    """Fills its blocks with bytes that change no decision."""

    def alter(self, build, proposer, sealed, change):
        # An unknown field, or an earlier value of the change, which the last value replaces.
        filler = wire.BlockBody(change=bytes(50_000)).SerializeToString()
        prefix = self.random.choice([b"\x7a" + filler[1:], filler + filler[:1] + b"\0"])
        candidate = build(proposer, sealed, change)
        body = prefix + candidate.block.body
        header = candidate.header._replace(body=digest_of(body))
        block = wire.Block(header=header.encode(), body=body)
        return replace(candidate, block=block, header=header, digest=digest_of(block.header))


class VotePicker(Meddler):
    """Votes last, and counts only a quorum of votes, as leader and as origin."""

    def alter(self, build, proposer, sealed, change):
        return build(proposer, list(map(self.picked, sealed)), change)

    def picked(self, sealed):
        signer, committee = self.replica.signer, self.replica.chain.committee
        first = (signer.index, committee.index[sealed.group.origin])
        kept = sorted(sealed.votes, key=lambda voter: (voter not in first, self.random.random()))
        resealed = signer.seal(
            sealed.height, sealed.group, {v: sealed.votes[v] for v in kept[: committee.quorum]}
        )
        # It cannot sign for the origin, so it tries its own signature or the origin's old one.
        return replace(resealed, signature=self.random.choice([resealed.signature, sealed.signature]))


class OldKeyHolder(Liar):
    """Plays an early epoch again with the liars' keys, where they were its quorum. It shows that to all who listen."""

    asks_every_ms = 300
    forked = None

    def ask(self):
        world = self.world
        waiting = [
            each for each in world.requests.values() if each.requester not in world.liars and each.origins
        ]
        if not waiting or not (fork := self.fork(waiting[-3:])):
            return
        world.referee.seen["old epochs forked"] += 1
        disk = Disk(1000)
        for request, decided in fork:
            disk.write(decided)
            if request:
                world.referee.on_forgery(
                    request, issue(decided.certified, decided.decisions, decided.tree, 0)
                )
        self.forked = disk
        for message in archive.answer(disk, wire.BlockQuery(height=1)):
            self.send(list(world.by_name), message)
        self.say(list(world.by_name), heartbeat={"height": 10**6, "voting": True})

    def answer(self, peer, query):
        for message in archive.answer(self.forked or self.disk, query):
            self.send([peer], message)

    def fork(self, requests):
        """A block for each request, and perhaps one that ends epoch 0 with the admin's own next list."""
        world = self.world
        chain, blocks = Chain(world.founding, world.parameters), []
        names = [name for name in chain.committee.names if name in world.liars]
        if len(names) < chain.committee.quorum:
            return []
        signers = [Signer(world.identity(name), (0, 0, 0), None, EffectBuffer()) for name in names]
        for signer in signers:
            signer.enter_epoch(chain.committee)
        for request in [*requests, *self.random.choice([[], [None]])]:
            if request:
                candidate = chain.build(0, [self.forged_seal(signers, request)], b"")
            else:
                candidate = chain.build(0, [], world.epochs[1].signed)
            signatures = [
                signer.sign(COMMIT, chain.height, 0, candidate.digest).signature for signer in signers
            ]
            commits = wire.Quorum(voters=[signer.index for signer in signers], signatures=signatures)
            blocks.append((request, chain.apply(candidate, commits)))
        return blocks

    def forged_seal(self, signers, request):
        origin, *others = signers
        group = RequestGroup.of(origin.identity.name, 0, [request.own.subject])
        vote = ModelVote(b"", [self.predict(request.image, self.world.founding.classes)])
        votes = {signer.index: signer.sign_vote(group.digest, vote) for signer in others}
        return origin.seal(10**6, group, votes | {origin.index: SignedVote(vote, b"")})
