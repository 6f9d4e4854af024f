"""The state of every node, asked of all at once."""

import contextlib
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.consensus import VERSION, crashes_tolerated, liars_tolerated, quorum_size
from edgenode.errors import EdgenodeError
from edgenode.images.preprocess import Geometry
from edgenode.wire import node_pb2 as wire

_TIMEOUT_S = 2.0
_MEASURING_TIMEOUT_S = 10.0

JOINER_DOWN = "It is joining, and does not vote until it runs and can be reached."


@dataclass
class NodeStatus:
    """One node's part of `edgenode status`. Most fields stay empty for a node that is down."""

    name: str
    address: str | None
    up: bool = False
    pid: int | None = None
    model: str | None = None
    height: int | None = None
    head: str | None = None
    # The SHA-256 of the model file, in hex.
    model_digest: str | None = None
    macs: int | None = None
    geometry: Geometry | None = None
    provider: str | None = None
    seconds_per_image: float | None = None
    images_run: int = 0
    images_queued: int = 0
    # How long the node took to say all this.
    latency_ms: float | None = None
    peers_up: list[str] = field(default_factory=list)
    # For each peer that it cannot reach, why not.
    peers_down: dict[str, str] = field(default_factory=dict)
    # For each peer that it reaches only through another node, that node. And the same for this machine's own call.
    relayed: dict[str, str] = field(default_factory=dict)
    via: str | None = None
    # Sent to and received from the cluster's other devices in this calendar month.
    traffic_bytes: int | None = None
    # To each peer, if `measure_links` was asked for.
    round_trip_s: dict[str, float] = field(default_factory=dict)
    calibration: str | None = None
    # Whether the calibration was fitted to another model than this node's.
    stale: bool = False
    voting: bool = False
    # Whether it has joined but is not yet a voter. It then counts for no quorum or tolerance.
    joining: bool = False
    # From 0 to 1, under the robust rule and under the qoi rule.
    standing: float | None = None
    reward: float | None = None
    # Consensus messages that it rejected, by reason, and the double signing that it has seen.
    rejected: dict[str, int] = field(default_factory=dict)
    evidence: list[dict[str, Any]] = field(default_factory=list)
    leader: str | None = None
    epoch: int | None = None
    version: str | None = None
    clock_skew_s: float | None = None
    problems: list[str] = field(default_factory=list)


@dataclass
class ClusterStatus:
    """What `edgenode status` prints: every node, and what the cluster can survive."""

    name: str
    epoch: int
    nodes: list[NodeStatus]
    distinct_models: int
    # Who leads the next decision. None if the leader is lost and too few voters are left to replace it.
    leader: str | None
    # How many lying nodes consensus survives, how many crashed ones, and how many must be voting.
    tolerates: int
    tolerates_crashes: int
    quorum: int
    # The last leader, if it is down or does not vote. The voters replace it only when there is something to decide.
    lost_leader: str | None = None
    # The relays without any one of which the other voters, though enough, could not form a quorum.
    depends_on: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """The object that `edgenode status --json` prints."""
        return asdict(self)


def describe(session: Session, measure_links: bool = False) -> ClusterStatus:
    membership = session.membership
    with ThreadPoolExecutor(len(membership.nodes)) as pool:
        nodes = list(
            pool.map(lambda node: _describe_node(session, node.name, measure_links), membership.nodes)
        )
    for node in nodes:
        node.joining = node.name in membership.joining
        if node.epoch is not None and node.epoch > membership.epoch:
            with contextlib.suppress(EdgenodeError):
                session.follow(node.name, node.epoch)
    if session.membership is not membership:
        return describe(session, measure_links)
    voters = [node for node in nodes if not node.joining]
    relayed = {node.name: node.relayed for node in nodes}
    for node in nodes:
        # A tunnel may pass along a relayed link, as from this device's own node, and the relay is what matters.
        node.via = relayed.get(node.via or "", {}).get(node.name, node.via)
    leader, lost_leader = _find_leader(voters)
    digests = {node.model_digest for node in nodes if node.model_digest}
    return ClusterStatus(
        name=membership.cluster_name,
        epoch=membership.epoch,
        nodes=nodes,
        distinct_models=len(digests),
        leader=leader,
        lost_leader=lost_leader,
        depends_on=_vital_relays(nodes, quorum_size(len(voters))),
        tolerates=liars_tolerated(len(voters)),
        tolerates_crashes=crashes_tolerated(len(voters)),
        quorum=quorum_size(len(voters)),
    )


def _vital_relays(nodes: list[NodeStatus], quorum: int) -> list[str]:
    """Voters can all talk if some node has a direct link to each of them."""
    voting = {node.name for node in nodes if node.voting}
    direct = {node.name: {node.name, *node.peers_up} - node.relayed.keys() for node in nodes if node.up}
    relays = dict.fromkeys(relay for node in nodes for relay in node.relayed.values())
    return [
        relay
        for relay in relays
        if len(rest := voting - {relay}) >= quorum
        and all(len(rest & linked) < quorum for name, linked in direct.items() if name != relay)
    ]


def _find_leader(nodes: list[NodeStatus]) -> tuple[str | None, str | None]:
    """Who leads next, and the lost leader that it replaces. `nodes` are in the order in which the lead passes."""
    names, running = [node.name for node in nodes], [node for node in nodes if node.up]
    named = Counter(node.leader for node in running if node.leader in names).most_common(1)
    if not named or (last := named[0][0]) is None:
        return None, None
    # A node that only this client cannot reach still votes.
    voters = [
        node.name
        for node in nodes
        if (node.voting if node.up else all(node.name in other.peers_up for other in running))
    ]
    if last in voters:
        return last, None
    if len(voters) < quorum_size(len(nodes)):
        return None, last
    return min(voters, key=lambda name: (names.index(name) - names.index(last)) % len(names)), last


def _describe_node(session: Session, name: str, measure_links: bool) -> NodeStatus:
    status = NodeStatus(name, session.cluster.addresses.get(name))
    request = wire.DescribeRequest(measure_links=measure_links)
    try:
        session.channel(name)
        started = time.monotonic()
        said = session.call(
            rpc.DESCRIBE, name, request, _MEASURING_TIMEOUT_S if measure_links else _TIMEOUT_S
        )
    except EdgenodeError as error:
        status.problems.append(str(error))
        return status
    status.up, status.pid, status.version = True, said.pid, said.version
    status.latency_ms = round((time.monotonic() - started) * 1000, 2)
    status.clock_skew_s = round(said.unix_time - time.time(), 1)
    status.images_run, status.images_queued = said.images_run, said.images_queued
    status.peers_up = [peer.name for peer in said.peers if peer.up]
    status.peers_down = {peer.name: peer.error for peer in said.peers if not peer.up}
    status.relayed = {peer.name: peer.relay for peer in said.peers if peer.up and peer.relay}
    status.address, status.via = session.cluster.addresses.get(name), session.relay_to(name) or None
    status.traffic_bytes = said.traffic_bytes
    status.round_trip_s = {
        peer.name: peer.round_trip_s for peer in said.peers if peer.HasField("round_trip_s")
    }
    status.calibration, status.stale = said.calibration or None, name in said.stale
    status.problems = list(said.problems)
    status.epoch = said.epoch
    _add_voter(status, said.voter)
    if said.HasField("model"):
        model = said.model
        status.model, status.model_digest, status.macs = model.name, model.digest.hex(), model.macs
        status.provider, status.seconds_per_image = model.provider, model.seconds_per_image
        status.geometry = Geometry.read(model.geometry)
    return status


def _add_voter(status: NodeStatus, voter: wire.VoterDescription) -> None:
    status.height, status.head, status.leader = voter.height, voter.head.hex(), voter.leader
    status.standing, status.reward = voter.standing.get(status.name), voter.rewards.get(status.name)
    if voter.version < VERSION:
        status.problems.append(
            "Its consensus is older than this release's: upgrade edgenode there, and restart it."
        )
    status.voting, status.rejected = voter.voting and voter.version >= VERSION, dict(voter.rejected)
    status.evidence = [
        {key.name: getattr(each, key.name) for key in each.DESCRIPTOR.fields} for each in voter.evidence
    ]
