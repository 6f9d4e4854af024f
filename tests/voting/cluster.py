"""Real voters with real ledgers in one process, joined by direct calls."""

import asyncio
import functools

import numpy as np

from edgenode.consensus import Verifier
from edgenode.consensus.requests import VoteRequest, key_of, subject_of
from edgenode.errors import ImageError
from edgenode.voting.ledger import create_ledger
from edgenode.voting.voter import Voter
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters

PATIENCE_S = 60


def in_cluster(size, classes=clusters.CLASSES, **options):
    """Runs an async test, which takes a started cluster."""

    def decorate(test):
        async def with_cluster(folder):
            cluster = Cluster(folder, clusters.founding(size, classes), options)
            try:
                for name in clusters.names(size):
                    await cluster.add(name)
                await test(cluster)
            finally:
                for name in list(cluster.voters):
                    await cluster.stop(name)

        def run(tmp_path):
            asyncio.run(with_cluster(tmp_path))

        functools.update_wrapper(run, test)
        del run.__wrapped__
        return run

    return decorate


def request(number, label="fire", rule="robust"):
    """The stand-in for an image is the name of the class that it shows."""
    return VoteRequest(f"request-{number}", label.encode(), b"", rule)


async def until(condition):
    async def poll():
        while not condition():
            await asyncio.sleep(0.01)

    await asyncio.wait_for(poll(), PATIENCE_S)


async def whole_history(voter, page=1000):
    entries = []
    while more := (await voter.history(entries[-1].decision.height if entries else 0, page)).entries:
        entries += more
    return entries


class Cluster:
    def __init__(self, folder, founding, options):
        self.folder, self.founding, self.options = folder, founding, options
        self.voters, self.epochs, self.models, self.sent = {}, {}, {}, []
        self.verifier = Verifier([founding])
        # The lists that each node joined with, as its cluster.json would have them.
        self.joined_with = {}
        self.passes = lambda sender, receiver, message: True

    def __getitem__(self, index):
        return self.voters[f"node-{index}"]

    async def add(self, name):
        (self.folder / name).mkdir()
        create_ledger(self.folder / name, self.founding)
        await self.start(name)

    async def admit(self, name):
        """Has node-0 order a new voter's place on the list, and starts it."""
        await self[0].change(clusters.amended(self[0].membership, add=name).signed, PATIENCE_S)
        self.verifier.follow(await self[0].epoch_proofs(0))
        self.joined_with[name] = [self.founding]
        for each in self.epochs["node-0"][: self[0].membership.epoch]:
            self.joined_with[name].append(self.joined_with[name][-1].successor(each.signed))
        await self.add(name)

    async def start(self, name):
        voter = Voter(
            self.folder / name,
            self.joined_with.get(name, [self.founding]),
            name,
            clusters.private_key(name),
            send=functools.partial(self._send, name),
            score=functools.partial(self._score, name),
            on_epoch=self.epochs.setdefault(name, []).append,
            **self.options,
        )
        await voter.start()
        self.voters[name] = voter
        for other in self.voters.keys() - {name}:
            voter.set_reachable(other, True)
            self.voters[other].set_reachable(name, True)

    async def stop(self, name):
        voter = self.voters.pop(name)
        for other in self.voters.values():
            other.set_reachable(name, False)
        await voter.close()

    async def decide(self, origin, *requests):
        """The origin is the requester."""
        return self._verified(await self[origin].decide(requests, PATIENCE_S))

    async def decide_signed(self, origin, *requests, requester="client-0"):
        """As the SDK asks, so that the requester is the same at every origin."""
        keys = [key_of(subject_of(each, requester)) for each in requests]
        signed = clusters.authorization(self.founding, requester, f"node-{origin}", keys, self[origin].height)
        return self._verified(await self[origin].decide(requests, PATIENCE_S, requester, signed))

    async def converge(self):
        await until(lambda: len({voter.status().head for voter in self.voters.values()}) == 1)

    def has_sent(self, name, kind):
        return any(
            sender == name and wire.ConsensusMessage.FromString(each).HasField(kind)
            for sender, each in self.sent
        )

    def _verified(self, results):
        assert all(isinstance(each, bytes) for each in results), results
        return [self.verifier.verify(each) for each in results]

    def _send(self, sender, peers, message):
        self.sent.append((sender, message))
        parsed = wire.ConsensusMessage.FromString(message)
        for peer in peers:
            if peer in self.voters and sender in self.voters and self.passes(sender, peer, parsed):
                asyncio.get_running_loop().call_soon(self.voters[peer].receive, sender, [message])

    async def _score(self, name, images):
        if name in self.models:
            return await self.models[name](images)
        await asyncio.sleep(0)
        return b"model", [self.see(name, image.decode()) for image in images]

    def see(self, name, label):
        classes = self.voters[name].membership.classes
        if label not in classes:
            return ImageError("The file is not an image.")
        probabilities = np.full(len(classes), 0.25 / (len(classes) - 1), np.float32)
        probabilities[classes.index(label)] = 0.75
        return probabilities
