"""Puts a node together, and runs it until SIGTERM or SIGINT."""

import asyncio
import contextlib
import logging
import signal

import uvloop

from edgenode.cluster.folder import Folder
from edgenode.cluster.gate import Gate
from edgenode.node import lock
from edgenode.node.admin_service import AdminService
from edgenode.node.classify_service import ClassifyService
from edgenode.node.companions import start_companions
from edgenode.node.inference_service import InferenceService
from edgenode.node.logs import configure_logging
from edgenode.node.peer_service import PeerService
from edgenode.node.settings import NodeSettings, read_settings
from edgenode.node.state import Node
from edgenode.node.status_service import StatusService
from edgenode.node.voting_service import VotingService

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
        gate = _gate(node, voting)
        await node.start()
        await voting.start()
        await gate.open()
        running.push_async_callback(gate.close)
        if settings.metrics:
            from edgenode.node.metrics import serving_metrics

            await running.enter_async_context(serving_metrics(node, voting, settings.metrics))
        running.push_async_callback(_cancel, start_companions(node))
        _log.info("%s is listening on %s", node.name, node.listen_address)
        await stopping.wait()
    _log.info("%s has stopped", node.name)


def _gate(node: Node, voting: VotingService) -> Gate:
    classify = ClassifyService(node, voting)
    handlers = {
        **classify.handlers(),
        **voting.handlers(),
        **PeerService(node).handlers(),
        **StatusService(node, voting).handlers(),
        **AdminService(node).handlers(),
        **InferenceService(node, classify).handlers(),
    }
    gate = Gate(node.listen_address, node.identity, node.membership, handlers)
    node.epoch_watchers.append(gate.admit)
    return gate


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
