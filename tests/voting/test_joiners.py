"""A joiner's voter, from the list that admits it to its promotion or its removal."""

import pytest

from edgenode.errors import ClusterError
from tests.consensus import clusters
from tests.voting.cluster import PATIENCE_S, in_cluster, request, until


async def join(cluster, *names):
    epochs = [cluster.founding]
    for name in names:
        epochs.append(await cluster[0].change(clusters.invited(epochs[-1], name).signed, PATIENCE_S))
        cluster.joined_with[name] = list(epochs)


@in_cluster(1)
async def test_joiners_that_start_together_all_vote_and_a_request_waits_for_that(cluster):
    await join(cluster, "node-1", "node-2", "node-3")
    for name in ("node-3", "node-1", "node-2"):
        await cluster.add(name)
    assert cluster[2].is_joining
    (certificate,) = await cluster[2].decide([request(0)], PATIENCE_S)
    await until(lambda: all(len(each.membership.voters) == 4 for each in cluster.voters.values()))
    cluster.verifier.follow(await cluster[0].epoch_proofs(0))
    assert cluster.verifier.verify(certificate).label == "fire"


@in_cluster(2)
async def test_a_joiner_that_runs_learns_of_its_removal(cluster):
    await join(cluster, "node-2")
    cluster.passes = lambda sender, _, message: sender != "node-2" or not message.HasField("change")
    await cluster.add("node-2")
    await until(lambda: "not yet ordered its promotion" in cluster[2].status().reason)
    await cluster[0].change(clusters.amended(cluster[0].membership, remove="node-2").signed, PATIENCE_S)
    await until(lambda: cluster.epochs["node-2"] and "node-2" not in cluster.epochs["node-2"][-1].by_name)


@in_cluster(1)
async def test_an_earlier_releases_join_still_verifies_but_is_no_longer_ordered(cluster):
    joined = clusters.invited(cluster.founding, "node-1")
    earlier = clusters.resigned(joined, "invitation of node-1", lambda body: body.ClearField("joining"))
    assert len(cluster.founding.successor(earlier).voters) == 2
    with pytest.raises(ClusterError, match="upgrade edgenode there"):
        await cluster[0].change(earlier, PATIENCE_S)
