"""Lies and outages that take real voters, with their models, timers and ledgers, to show."""

import asyncio
from collections import Counter

import pytest

from edgenode.consensus.blocks import digest_of
from edgenode.consensus.requests import Authorization, RequestGroup, VoteRequest, key_of, subject_of
from edgenode.errors import UnavailableError, UsageError
from edgenode.limits import GROUP_MAX_REQUESTS, ORIGIN_PENDING_MAX_REQUESTS
from edgenode.wire import consensus_pb2 as wire
from tests.consensus import clusters
from tests.consensus.old_epochs import founders_fork
from tests.consensus.replica_group import encode, subject
from tests.voting.cluster import PATIENCE_S, in_cluster, request, until

SMOKE = VoteRequest("smoke", b"smoke", digest_of(b"original"), "robust")


def founders_own_answer():
    (forged,) = founders_fork("smoke").certificates(0)
    return encode(recalled=wire.RecalledDecision(key=key_of(subject("smoke")), certificate=forged))


async def grow_to_four(cluster):
    for name in clusters.names(4)[1:]:
        await cluster.admit(name)
    await until(lambda: {voter.membership.epoch for voter in cluster.voters.values()} == {3})


@in_cluster(1)
async def test_an_origin_ignores_a_recalled_decision_that_it_did_not_ask_for(cluster):
    await grow_to_four(cluster)
    asyncio.get_running_loop().call_soon(cluster[2].receive, "node-0", [founders_own_answer()])
    (decision,) = await cluster.decide_signed(2, SMOKE)
    assert (decision.epoch, decision.label) == (3, "smoke")


@in_cluster(1)
async def test_an_origin_that_asked_for_a_decision_refuses_one_made_with_old_keys(cluster):
    await grow_to_four(cluster)
    first = await cluster.decide_signed(1, SMOKE)
    cluster.passes = lambda sender, receiver, message: (
        message.WhichOneof("kind") not in ("backfilled", "recalled")
    )
    await cluster.admit("node-4")
    await until(lambda: cluster[4].membership.epoch == 4)

    retry = asyncio.ensure_future(cluster.decide_signed(4, SMOKE))
    await until(lambda: cluster.has_sent("node-4", "recall"))
    cluster[4].receive("node-0", [founders_own_answer()])
    await until(lambda: cluster[4].status().rejected.get("bad certificate"))
    cluster.passes = lambda sender, receiver, message: True
    assert [(each.height, each.label) for each in await retry] == [(first[0].height, "smoke")]


@in_cluster(4)
async def test_a_flood_of_images_does_not_go_ahead_of_another_origins(cluster):
    await cluster.stop("node-3")
    scored = {name: [] for name in cluster.voters}

    def slow_model(name):
        async def model(images):
            await asyncio.sleep(0.005 * len(images))
            scored[name] += images
            return b"model", [cluster.see(name, image.decode()) for image in images]

        return model

    cluster.models = {name: slow_model(name) for name in cluster.voters}
    flood = [subject_of(request(each, "fog"), "node-3") for each in range(ORIGIN_PENDING_MAX_REQUESTS)]
    for start in range(0, len(flood), GROUP_MAX_REQUESTS):
        group = RequestGroup.of("node-3", 0, flood[start : start + GROUP_MAX_REQUESTS])
        message = encode(requests=wire.VoteRequests(group=group.content, images=[b"fog"] * len(group.keys)))
        for voter in cluster.voters.values():
            voter.receive("node-3", [message])

    await cluster.decide(1, *map(request, range(60)))
    for name, images in scored.items():
        ahead = images[: len(images) - images[::-1].index(b"fire")].count(b"fog")
        assert 0 < ahead < len(flood) / 4
        assert not cluster.voters[name].status().rejected


@pytest.mark.parametrize("is_restarted", [False, True], ids=["stays up", "is restarted"])
@pytest.mark.parametrize("removed", ["leader", "follower"])
def test_the_last_voter_goes_on_when_the_other_is_removed_amid_an_outage(removed, is_restarted, tmp_path):
    """Nobody lies. The leaving node decides its own removal, and from its prepare on all that it sends is lost."""

    async def check(cluster):
        assert cluster[0].status().leader == "node-0"
        leaving, staying = ("node-0", "node-1") if removed == "leader" else ("node-1", "node-0")
        alone, lost = clusters.amended(cluster.founding, remove=leaving), Counter()

        def passes(sender, receiver, message):
            if sender == leaving and (lost or message.WhichOneof("kind") in ("statement", "relay")):
                lost[message.WhichOneof("kind")] += 1
                return False
            return True

        cluster.passes = passes
        changing = asyncio.ensure_future(cluster.voters[staying].change(alone.signed, PATIENCE_S))
        await until(lambda: cluster.voters[leaving].membership == alone)
        if is_restarted:
            await cluster.stop(leaving)
            await cluster.start(leaving)
        beats = lost["heartbeat"]
        await until(lambda: lost["heartbeat"] >= beats + 2 and cluster.has_sent(staying, "view_change"))
        assert cluster.voters[staying].membership.epoch == 0
        # The daemon stops once it is told of an epoch without it.
        assert cluster.voters[leaving].is_leaving and cluster.epochs[leaving] == []
        (refusal,) = await cluster.voters[leaving].decide([request(0)], PATIENCE_S)
        assert isinstance(refusal, UnavailableError)

        cluster.passes = lambda sender, receiver, message: True
        await until(lambda: cluster.epochs[leaving] == [alone])
        await cluster.stop(leaving)
        assert await changing == alone
        await cluster.stop(staying)
        await cluster.start(staying)
        cluster.verifier.follow(await cluster.voters[staying].epoch_proofs(0))
        (decision,) = await cluster.decide(int(staying[-1]), request(1))
        assert (decision.epoch, decision.signers) == (1, (staying,))

    in_cluster(2)(check)(tmp_path)


@in_cluster(4)
async def test_an_origin_sends_on_nothing_that_its_requester_has_not_signed(cluster):
    (result,) = await cluster[0].decide(
        [request(1)], PATIENCE_S, "client-0", Authorization(0, b"", bytes(70))
    )
    assert isinstance(result, UsageError) and "signature" in str(result)
    assert not cluster.has_sent("node-0", "requests")


@in_cluster(1)
async def test_a_query_that_crosses_its_callers_removal_does_not_stop_the_voter(cluster):
    voter, errors = cluster[0], []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context["exception"]))
    removal = asyncio.ensure_future(
        voter.change(clusters.amended(voter.membership, remove="client-0").signed, 5)
    )
    while voter._replica.chain.committee.membership.epoch == 0:
        await asyncio.sleep(0)
    # The block is on its way to the disk, so the node still admits the caller.
    assert "client-0" in voter.membership.by_name and not cluster.epochs["node-0"]
    crossing = asyncio.ensure_future(voter.decide([request(1)], 3600, "client-0@node-0"))
    await removal
    await asyncio.sleep(0.3)
    (result,) = await voter.decide([request(2)], 3)
    crossing.cancel()
    assert isinstance(result, bytes) and not errors, (result, errors[:1])


@in_cluster(4)
async def test_undecodable_images_do_not_make_a_slow_model_take_64_at_once(cluster):
    def slow_model(name):
        async def score(images):
            await asyncio.sleep(0.2 * images.count(b"fire"))
            return b"model", [cluster.see(name, each.decode()) for each in images]

        return score

    for name in clusters.names(4):
        cluster.models[name] = slow_model(name)
    await cluster.decide(0, request(0))
    cluster.passes = lambda sender, receiver, message: sender != "node-3" or message.HasField("requests")
    junk = [VoteRequest("junk", b"junk", b"", "robust")]
    liars = [asyncio.ensure_future(cluster[3].decide(junk, 1))]
    await asyncio.sleep(0.1)
    liars.append(asyncio.ensure_future(cluster[3].decide([request(100 + n) for n in range(64)], 60)))
    await asyncio.sleep(0.1)
    (result,) = await cluster[0].decide([request(1)], 10)
    for each in liars:
        each.cancel()
    assert isinstance(result, bytes), result
