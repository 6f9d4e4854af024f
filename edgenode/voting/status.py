"""What a voter says about itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgenode.consensus.committee import PHASES
from edgenode.consensus.effects import Evidence
from edgenode.consensus.replica import Replica
from edgenode.fusion.decision_rules import ONE, RULES


@dataclass(frozen=True)
class VoterStatus:
    """Where a voter stands in consensus, as plain values for `status` and the metrics."""

    epoch: int
    # Of the last decided block, and its digest in hexadecimal.
    height: int
    head: str
    view: int
    leader: str
    voting: bool
    # Why the node does not vote, as a clause that follows "because". Empty when it votes.
    reason: str
    has_quorum: bool
    # By rule, then by node, from 0 to 1.
    standings: dict[str, dict[str, float]]
    rejections: dict[str, int]
    evidence: list[dict[str, str | int]]


def describe(replica: Replica, evidence: Sequence[Evidence]) -> VoterStatus:
    chain, committee, signer = replica.chain, replica.chain.committee, replica.signer
    epoch = committee.membership.epoch
    voting = signer.voter is not None
    return VoterStatus(
        epoch=epoch,
        height=chain.height - 1,
        head=chain.head.hex(),
        view=replica.agreement.view,
        leader=committee.names[replica.agreement.leader],
        voting=voting,
        reason="" if voting else signer.refusal or f"its key is not a voter's in epoch {epoch}",
        has_quorum=len(replica.peers.expected_voters) >= committee.quorum,
        standings={
            rule: {
                name: score / ONE
                for name, score in zip(committee.names, chain.standing(rule).scores, strict=True)
            }
            for rule in RULES
        },
        rejections=dict(replica.rejections),
        evidence=[
            {
                "node": each.node,
                "epoch": each.epoch,
                "height": each.first.height,
                "view": each.first.view,
                "phase": PHASES[each.first.phase],
                "first": each.first.write().SerializeToString().hex(),
                "second": each.second.write().SerializeToString().hex(),
            }
            for each in evidence
        ],
    )
