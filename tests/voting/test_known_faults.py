"""Faults of consensus that take real voters, with their models, timers and ledgers, to show."""

import asyncio
from types import SimpleNamespace

from edgenode.consensus.blocks import digest_of
from edgenode.consensus.committee import COMMIT
from edgenode.consensus.votes import VoteRequest, key_of, subject_of
from edgenode.limits import BLOCK_MAX_REQUESTS, PEER_PENDING_MAX_REQUESTS
from edgenode.node.daemon import stop_if_removed
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.known_faults import known_fault, promise
from tests.consensus.old_epochs import founders_fork
from tests.consensus.replica_group import encode, subject
from tests.voting.cluster import PATIENCE_S, in_cluster, request, until


@known_fault
@in_cluster(1)
async def test_an_origin_ignores_a_recalled_decision_that_it_did_not_ask_for(cluster):
    for name in clusters.names(4)[1:]:
        await cluster[0].change(clusters.amended(cluster[0].membership, add=name).signed, PATIENCE_S)
        await cluster.add(name)
    await until(lambda: {voter.membership.epoch for voter in cluster.voters.values()} == {3})
    cluster.verifier.follow(await cluster[2].epoch_proofs(0))
    (forged,) = founders_fork("smoke").certificates(0)
    recalled = wire.RecalledDecision(key=key_of(subject("smoke")), certificate=forged)

    asyncio.get_running_loop().call_soon(cluster[2].receive, "node-0", [encode(recalled=recalled)])
    (decision,) = await cluster.decide(2, VoteRequest("smoke", b"smoke", digest_of(b"original"), "robust"))
    promise(decision.epoch == 3 and decision.label == "smoke", "the founder's own answer was passed on")


@known_fault
@in_cluster(4)
async def test_a_flood_of_images_does_not_go_ahead_of_another_origins(cluster):
    await cluster.stop("node-3")
    scored = []

    async def model(images):
        await asyncio.sleep(0.001 * len(images))
        scored.extend(images)
        return b"model", [cluster.see("node-0", image.decode()) for image in images]

    cluster.models["node-0"] = model
    flood = [request(f"flood-{number}", "fog") for number in range(PEER_PENDING_MAX_REQUESTS)]
    for start in range(0, len(flood), BLOCK_MAX_REQUESTS):
        part = flood[start : start + BLOCK_MAX_REQUESTS]
        images = wire.VoteRequests(subjects=map(subject_of, part), images=[each.image for each in part])
        cluster[0].receive("node-3", [encode(requests=images)])

    await cluster.decide(1, *map(request, range(20)))
    ahead = scored[: len(scored) - scored[::-1].index(b"fire")].count(b"fog")
    promise(ahead < len(flood) / 2, f"{ahead} of the liar's images were scored before 20 honest ones")


@known_fault
@in_cluster(2)
async def test_the_last_voter_goes_on_when_the_other_is_removed_amid_an_outage(cluster):
    """Nobody lies. The leaving node's commit is lost, and the link stays down for longer than it lingers."""
    survivor, deliver, outage = cluster[0], cluster[0].receive, SimpleNamespace(began=False, ended=False)

    def receive(peer, messages):
        outage.began |= any(wire.ConsensusMessage.FromString(m).statement.phase == COMMIT for m in messages)
        if outage.ended or not outage.began:
            deliver(peer, messages)

    async def leave_as_the_daemon_does():
        stopping = asyncio.Event()
        await until(lambda: cluster[1].membership.epoch == 1)
        stop_if_removed("node-1", cluster[1].membership, stopping)
        await stopping.wait()
        await cluster.stop("node-1")

    survivor.receive = receive
    alone = clusters.amended(cluster.founding, remove="node-1")
    tasks = [asyncio.create_task(survivor.change(alone.signed, PATIENCE_S))]
    tasks.append(asyncio.create_task(leave_as_the_daemon_does()))
    try:
        await until(lambda: outage.began)
        await asyncio.sleep(3)
        outage.ended = True
        (answer,) = await survivor.decide([request(0)], 5)
    finally:
        for task in tasks:
            task.cancel()
    promise(isinstance(answer, bytes) and survivor.membership == alone, f"the survivor is stuck: {answer}")
