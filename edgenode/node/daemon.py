"""Puts a node together, and runs it until SIGTERM or SIGINT."""

import asyncio
import contextlib
import logging
import signal

import uvloop

from edgenode.cluster import addresses
from edgenode.cluster.folder import Folder
from edgenode.cluster.server import AuthorizingServer
from edgenode.logs import configure_logging
from edgenode.membership import Membership
from edgenode.node import lock
from edgenode.node.open_inference.service import InferenceService
from edgenode.node.services.admin import AdminService
from edgenode.node.services.classify import ClassifyService
from edgenode.node.services.joining import JoiningService
from edgenode.node.services.peer import PeerService
from edgenode.node.services.status import StatusService
from edgenode.node.services.voting import VotingService
from edgenode.node.state import Node
from edgenode.node.subprocesses import start_subprocesses
from edgenode.settings.node import NodeSettings, read_settings

_REMOVED_LINGER_S = 2.0

_log = logging.getLogger(__name__)


def run(folder: Folder) -> None:
    folder.read_cluster()
    settings = read_settings(folder)
    configure_logging(settings.log_format)
    with lock.holding(folder.path):
        uvloop.run(_serve(folder, settings))


async def _serve(folder: Folder, settings: NodeSettings) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with contextlib.AsyncExitStack() as running:
        node = Node(folder, settings)
        running.push_async_callback(node.close)
        voting = VotingService(node)
        running.push_async_callback(voting.close)
        server = _server(node, voting)
        node.epoch_watchers.append(lambda membership: _stop_if_removed(node, membership, stopping))
        await node.start()
        await voting.start()
        if settings.metrics:
            from edgenode.node.metrics import NodeCollector
            from edgenode.web.metrics import serving_metrics

            await running.enter_async_context(serving_metrics(NodeCollector(node, voting), settings.metrics))
        await server.start()
        running.push_async_callback(server.stop)
        running.push_async_callback(_cancel, start_subprocesses(node))
        if settings.mdns and not addresses.is_loopback(node.listen_address):
            running.push_async_callback(_cancel, [asyncio.create_task(_keep_discovering(node))])
        _log.info("%s is listening on %s", node.name, node.listen_address)
        await stopping.wait()
    _log.info("%s has stopped", node.name)


def _server(node: Node, voting: VotingService) -> AuthorizingServer:
    classify = ClassifyService(node, voting)
    handlers = {
        **classify.handlers(),
        **voting.handlers(),
        **PeerService(node).handlers(),
        **StatusService(node, voting).handlers(),
        **JoiningService(node, voting).handlers(),
        **AdminService(node).handlers(),
        **InferenceService(node, classify).handlers(),
    }
    server = AuthorizingServer(node.listen_address, node.identity, node.membership, handlers)
    node.epoch_watchers.append(server.set_membership)
    return server


def _stop_if_removed(node: Node, membership: Membership, stopping: asyncio.Event) -> None:
    if node.name not in membership.by_name:
        _log.error("%s was removed from the cluster", node.name)
        # Its last messages may still be needed to finish that very decision.
        asyncio.get_running_loop().call_later(_REMOVED_LINGER_S, stopping.set)


async def _keep_discovering(node: Node) -> None:
    from edgenode.cluster import discovery

    cluster_id, loop = node.membership.cluster_id, asyncio.get_running_loop()

    def suggest(tag: str, address: str) -> None:
        for name, link in node.peers.links.items():
            if discovery.tag(cluster_id, name) == tag:
                link.suggest(address)

    def found(tag: str, address: str) -> None:
        loop.call_soon_threadsafe(suggest, tag, address)

    await discovery.keep_announcing(cluster_id, node.name, node.listen_address, found)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
