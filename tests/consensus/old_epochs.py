"""A cluster that grew by joins, whose founder still holds the only key of epoch 0."""

from tests.consensus import clusters
from tests.consensus.replica_group import ReplicaGroup, vote_for


def admit(group, name):
    founder = group.replicas[0]
    following = clusters.amended(founder.chain.committee.membership, add=name)
    founder.submit_change(group.now, following.signed, group.now + 60_000)
    group.wait(10_000)
    assert founder.chain.committee.membership == following
    return founder.chain.committee.membership


def four_voters():
    """The group, in which node-4 has heard nothing, and the membership lists of epochs 0 to 3."""
    group = ReplicaGroup(5, membership=clusters.founding(1))
    group.passes = lambda sender, receiver, _: sender != 4 and receiver != 4
    return group, [group.membership, *(admit(group, name) for name in group.names[1:4])]


def founders_fork(*request_ids):
    """Epoch 0 played again by the founder alone, who sees fog in everything."""
    fork = ReplicaGroup(1)
    fork.predictions = {0: vote_for("fog")}
    for request_id in request_ids:
        fork.submit(0, request_id)
    return fork
