"""Checks over the network: whether each node can be reached from here, and what it says of itself."""

import socket
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

from edgenode import __version__
from edgenode.client.session import Session
from edgenode.client.status import JOINER_DOWN, ClusterStatus, NodeStatus, describe
from edgenode.cluster import addresses, transport
from edgenode.doctor.finding import Finding, ok, problem, warning
from edgenode.doctor.machine import SET_CLOCK
from edgenode.errors import UnavailableError

_SKEW_MAX_S = 30
_CONNECT_TIMEOUT_S = 3.0


def check_network(session: Session, known_stopped: Collection[str]) -> Iterator[Finding]:
    report = describe(session)
    down = [node for node in report.nodes if not node.up and node.name not in known_stopped]
    with ThreadPoolExecutor() as pool:
        yield from pool.map(lambda node: _why_down(session, node), down)
    for node in down:
        if node.joining:
            remedy = f"Run `edgenode run` there, or take it off the list: edgenode remove {node.name}"
            yield warning(node.name, JOINER_DOWN, remedy)
    up = {node.name for node in report.nodes if node.up}
    for node in report.nodes:
        if node.up:
            yield from _check_up(node, up)
    if up:
        yield _check_quorum(report)
    for relay in report.depends_on:
        detail = f"It hangs on {relay}, since the other voters talk through it."
        yield warning("quorum", detail, "Open a second node's port to the others.")


def _check_up(node: NodeStatus, up: Collection[str]) -> Iterator[Finding]:
    name = node.name
    place = f"through {node.via}" if node.via else f"at {node.address}"
    yield ok(name, f"answers {place}, at height {node.height}")
    if node.version != __version__:
        detail = f"It runs edgenode {node.version}, and this machine has {__version__}."
        yield warning(name, detail, "Install one release everywhere, and restart the nodes.")
    if abs(skew_s := node.clock_skew_s or 0) > _SKEW_MAX_S:
        detail = (
            f"Its clock is {_duration(abs(skew_s))} {'ahead of' if skew_s > 0 else 'behind'} this machine's."
        )
        yield warning(name, detail, SET_CLOCK)
    for peer, cause in node.peers_down.items():
        if peer in up:
            remedy = (
                f"Open {peer}'s port in any firewall between them, or give its address in {name}'s [peers]."
            )
            yield problem(name, f"It has no link to {peer}, which runs: {cause.rstrip('.')}.", remedy)
    # The node's own list, word for word, as `status` and the dashboard show it.
    for reported in node.problems:
        yield problem(name, reported, f"See the log of {name}, and docs/devices.md or docs/watch.md.")


def _why_down(session: Session, node: NodeStatus) -> Finding:
    name, address = node.name, node.address
    if not address:
        remedy = f"Check that {name} runs, and that a node which it can dial does: it then tells its peers."
        return problem(name, "No address is known for it.", remedy)
    host, port = addresses.split(address)
    try:
        socket.create_connection((host, port), _CONNECT_TIMEOUT_S).close()
        shown = transport.peek_certificate(address)
    except (socket.gaierror, UnicodeError):
        remedy = "Correct the name in DNS, or change it under `addresses` in cluster.json."
        return problem(name, f"The name {host} does not resolve.", remedy)
    except ConnectionRefusedError:
        return problem(name, f"Nothing listens at {address}.", f"Start the node on {name}.")
    except OSError as cause:
        remedy = (
            f"Check that {name} is on. If it is behind NAT, it is reached only through a running node that it can "
            f"dial. Otherwise check that no firewall blocks TCP port {port}."
        )
        return problem(name, f"{address} is out of reach ({cause.strerror or cause}).", remedy)
    except UnavailableError:
        detail = f"What listens at {address} does not answer as a node."
        return problem(name, detail, f"Restart {name}, and check that no other program has its port.")
    if shown != session.membership.by_name[name].certificate:
        remedy = f"Start {name}: once it reaches a peer, its new address is learned."
        return problem(name, f"Another machine or node has its address, {address}.", remedy)
    detail = f"It runs at {address}, but is too busy to answer or does not accept this folder's key."
    remedy = "If every node does so, this member was removed: ask the admin for a new invitation."
    return problem(name, detail, remedy)


def _check_quorum(report: ClusterStatus) -> Finding:
    voting = sum(node.voting for node in report.nodes)
    detail = f"{voting} of {len(report.nodes)} nodes vote, and a decision needs {report.quorum}"
    if joining := [node.name for node in report.nodes if node.joining]:
        detail += f" (still joining: {', '.join(joining)})"
    if voting < report.quorum:
        remedy = "Bring nodes back. If they are lost for good, see docs/devices.md."
        return problem("quorum", f"{detail}.", remedy)
    return ok("quorum", detail)


def _duration(seconds: float) -> str:
    for unit, size in (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds"
