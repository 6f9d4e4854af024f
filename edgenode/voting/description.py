"""What a voter says of itself in `status`."""

from collections.abc import Iterable

from edgenode.consensus.blocks import VERSION
from edgenode.consensus.committee import PHASES
from edgenode.consensus.effects import Evidence
from edgenode.consensus.promotion import promotion_obstacle
from edgenode.consensus.replica import Replica
from edgenode.fusion.decision_rules import ONE
from edgenode.tasks.base import Task
from edgenode.wire.node_pb2 import DoubleSigning, VoterDescription


def describe_voter(
    replica: Replica, task: Task, evidence: Iterable[Evidence], is_joining: bool
) -> VoterDescription:
    chain, committee, voting = replica.chain, replica.chain.committee, replica.signer.voter is not None

    def standings(rule: str) -> dict[str, float]:
        scores = zip(committee.names, chain.standings.mean_scores(rule), strict=True)
        return {name: score / ONE for name, score in scores}

    cause = f"its key is not a voter's in epoch {committee.membership.epoch}"
    if is_joining:
        cause = promotion_obstacle(replica) or "the voters have not yet ordered its promotion"
    return VoterDescription(
        version=VERSION,
        height=chain.height - 1,
        head=chain.head,
        leader=committee.names[replica.agreement.leader],
        voting=voting,
        reason="" if voting else replica.signer.refusal or cause,
        standing=standings(next(iter(task.decision_rules))),
        rewards=standings("qoi"),
        rejected=replica.rejections,
        evidence=map(_describe_evidence, evidence),
    )


def _describe_evidence(found: Evidence) -> DoubleSigning:
    first, second = (each.write().SerializeToString().hex() for each in (found.first, found.second))
    height, view, phase = found.first.position
    return DoubleSigning(
        node=found.node,
        epoch=found.epoch,
        height=height,
        view=view,
        phase=PHASES[phase],
        first=first,
        second=second,
    )
