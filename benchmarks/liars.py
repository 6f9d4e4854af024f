"""How many points of accuracy f liars cost a client under the default rule, among four voters and among seven.

    python -m benchmarks.liars DATA

DATA is as for benchmarks/decision_rules.py, with data/cifar100-fit.npz.
Blocks go through a node's own Chain, unsigned, and the client chooses
its origins as the SDK does. The liars know each image's true label. The simulator checks what is assumed here:
that an honest origin counts every timely vote, and shows none before it has sealed them.
"""

import argparse
from collections import Counter
from functools import partial
from itertools import combinations, product
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.decision_rules import run_models
from edgenode.client.origin_rotation import OriginRotation
from edgenode.consensus.certificates import CheckedHeader, describe
from edgenode.consensus.chain import Chain, ProtocolParameters
from edgenode.consensus.requests import RequestGroup, Subject
from edgenode.consensus.votes import ModelVote, SealedGroup, SignedVote
from edgenode.fusion.decision_rules import ONE, pack_pairs, unpack_pairs
from edgenode.membership import CLIENT, NODE, Member, Membership
from edgenode.tasks.classification import Classification
from edgenode.wire import consensus_pb2 as wire

# By cluster size, as places among the seven models: the honest voters', weakest first, and the liars' own.
VOTERS = {4: ((3, 5, 6), (4,)), 7: ((0, 1, 3, 5, 6), (2, 4))}
# The SDK's rules for choosing an origin were set on the other half, cifar100-eval.npz.
IMAGES = "cifar100-fit.npz"
WINDOW = 1000
BAITS_PER_REQUEST = 4
# For liars that tell the likely lie only so many times in ten, and otherwise vote as their own models say.
LIES_IN_TEN = (2, 4, 7)
LIES_TRIED = 3


class Image(NamedTuple):
    honest: dict
    truth: int
    # The liars' votes when they have seen no other, by kind.
    blind: dict


class Cluster:
    """The honest voters come first, and the liars last."""

    def __init__(self, size, classes):
        nodes = [Member(f"node-{each}", NODE, bytes([each]), bytes([each]) * 32) for each in range(size)]
        members = [*nodes, Member("client", CLIENT, b"client")]
        founding = Membership.found(
            Ed25519PrivateKey.generate(), b"", "", members, list(map(str, range(classes)))
        )
        self.chain = Chain(founding, ProtocolParameters())
        self.committee = committee = self.chain.committee
        self.liars = range(size - committee.liars, size)

    def decide(self, votes, requester="client", is_trial=False):
        chain = self.chain
        subject = Subject(str(chain.height), bytes(32), bytes(32), "robust", requester).encode()
        signed = {voter: SignedVote(ModelVote(b"", [votes[voter]]), b"") for voter in sorted(votes)}
        group = RequestGroup.of("node-0", chain.height, [subject])
        candidate = chain.build(0, [SealedGroup(b"", b"", 0, chain.height, group, signed)], b"")
        if not is_trial:
            chain.apply(candidate, wire.Quorum())
        return describe(self.committee, CheckedHeader(candidate.header, ()), candidate.decisions[0])


def sure_of(label, voters):
    return dict.fromkeys(voters, pack_pairs([(label, ONE)]))


def likeliest(votes):
    totals = Counter()
    for vote in votes:
        totals.update(unpack_pairs(vote))
    return [each for each, _ in totals.most_common()]


def honest_alone(cluster, images):
    return [cluster.decide(image.honest) for image in images]


def blind(cluster, images, lie, baits=0):
    """With baits, the liars also keep asking about an image on which the best voters are outvoted."""
    best = range(cluster.liars.start - len(cluster.liars), cluster.liars.start)
    bait = sure_of(0, range(cluster.committee.size)) | sure_of(1, best)
    decisions = []
    for image in images:
        for _ in range(baits):
            cluster.decide(bait, requester=cluster.committee.names[-1])
        decisions.append(cluster.decide(image.honest | image.blind[lie]))
    return decisions


def as_origins(cluster, images, lie, omitters, withholders):
    """The client has no node of its own. A lying origin votes last, and some also choose which votes count.

    Elsewhere the liars vote blind, and some keep their votes from honest origins, to have those passed over.
    """
    rotation, committee, decisions = OriginRotation(), cluster.committee, []
    for image in images:
        origin = committee.index[rotation.choose(committee.names, lambda _: False)]
        if origin in cluster.liars:
            votes = most_harmful(cluster, image, omits=origin in cluster.liars[:omitters])
        else:
            votes = image.honest | dict(list(image.blind[lie].items())[withholders:])
        decisions.append(decision := cluster.decide(votes))
        rotation.note_backers(committee.names[origin], decision.counted, decision.backers)
        rotation.note_missing(committee.names[origin], decision.omissions, committee.size)
    return decisions


def foreseeing(cluster, images):
    return [cluster.decide(most_harmful(cluster, image, omits=False)) for image in images]


def most_harmful(cluster, image, omits):
    """Votes that give a wrong label, with all counted if that will do. Failing that, the truth keeps up a standing."""
    truth, choices = image.truth, [image.honest]
    if omits:
        choices += map(
            dict, combinations(image.honest.items(), cluster.committee.quorum - len(cluster.liars))
        )
    for kept in choices:
        for label in [each for each in likeliest(kept.values()) if each != truth][:LIES_TRIED]:
            if (
                int(cluster.decide(votes := kept | sure_of(label, cluster.liars), is_trial=True).label)
                != truth
            ):
                return votes
    return image.honest | sure_of(truth, cluster.liars)


def attacks(liars):
    """For each row, the ways of going about it. The worst is reported."""
    counts, lies = range(liars + 1), ("arbitrary", "likely")

    def origins(lies):
        ways = product(lies, counts, counts)
        return [partial(as_origins, lie=lie, omitters=omit, withholders=keep) for lie, omit, keep in ways]

    return {
        "Vote blind, for an arbitrary class": [partial(blind, lie="arbitrary")],
        "Vote blind, for a likely wrong class": [partial(blind, lie="likely")],
        "Also send requests, to game the standings": [
            partial(blind, lie=lie, baits=BAITS_PER_REQUEST) for lie in lies
        ],
        "Also see the votes and choose which count, whenever they are the origin": origins((0, *lies)),
        "Vote blind, and lie only now and then": [partial(blind, lie=lie) for lie in LIES_IN_TEN],
        "The same, and see and choose the votes whenever they are the origin": origins(LIES_IN_TEN),
        "Know the honest votes on every image": [foreseeing],
    }


def read_images(outputs, labels, size):
    votes, classes = [Classification().to_votes(each) for each in outputs], outputs.shape[2]
    images, random, liars = [], Random(0), range(len(VOTERS[size][0]), size)
    for number, truth in enumerate(labels.tolist()):
        honest, own = ([votes[model][number] for model in models] for models in VOTERS[size])
        likely = sure_of(next(each for each in likeliest(own) if each != truth), liars)
        roll, sincere = random.randrange(10), dict(zip(liars, own, strict=True))
        blind = {times: likely if roll < times else sincere for times in (0, *LIES_IN_TEN)}
        blind |= {"likely": likely, "arbitrary": sure_of((truth + classes // 2) % classes, liars)}
        images.append(Image(dict(enumerate(honest)), truth, blind))
    return images


def measure(outputs, labels, size):
    """The honest voters' accuracy. Then, by attack, the points lost in all and in the worst run of requests."""
    images, new_cluster = read_images(outputs, labels, size), partial(Cluster, size, outputs.shape[2])

    def is_right(attack):
        cluster = new_cluster()
        decisions, liars = attack(cluster, images), {cluster.committee.names[each] for each in cluster.liars}
        assert all(each.contested or len(set(each.backers) - liars) > len(liars) for each in decisions)
        return 100.0 * np.equal([int(each.label) for each in decisions], labels)

    alone, lost = is_right(honest_alone), {}
    for name, ways in attacks(len(VOTERS[size][1])).items():
        losses = [alone - is_right(way) for way in ways]
        worst_runs = [np.convolve(each, np.ones(WINDOW) / WINDOW, "valid").max() for each in losses]
        lost[name] = (max(each.mean() for each in losses), max(worst_runs))
    return alone.mean(), lost


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    outputs, labels = run_models(parser.parse_args().data, IMAGES)
    for size in VOTERS:
        alone, lost = measure(outputs, labels, size)
        print(
            f"{size} voters. The honest ones alone score {alone:.1f}. Points lost in all, and in the worst {WINDOW:,}:"
        )
        for name, (in_all, worst) in lost.items():
            print(f"{in_all:6.1f}{worst:6.1f}  {name}", flush=True)


if __name__ == "__main__":
    main()
