"""Puts a node together, and runs it until SIGTERM or SIGINT."""

import asyncio
import logging
import signal

import uvloop

from edgenode.cluster.folder import Folder
from edgenode.cluster.gate import Gate
from edgenode.node import lock
from edgenode.node.admin_service import AdminService
from edgenode.node.classify_service import ClassifyService
from edgenode.node.peer_service import PeerService
from edgenode.node.settings import read_settings
from edgenode.node.state import Node
from edgenode.node.status_service import StatusService

_log = logging.getLogger(__name__)


def run(folder: Folder) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    folder.read_cluster()
    with lock.holding(folder.path):
        uvloop.run(_serve(folder))


async def _serve(folder: Folder) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    node = Node(folder, read_settings(folder))
    handlers = {
        **ClassifyService(node).handlers(),
        **PeerService(node).handlers(),
        **StatusService(node).handlers(),
        **AdminService(node).handlers(),
    }
    gate = Gate(node.listen_address, node.identity, node.membership, handlers)
    await node.start()
    await gate.open()
    _log.info("%s is listening on %s", node.name, node.listen_address)
    await stopping.wait()
    await gate.close()
    await node.close()
    _log.info("%s has stopped", node.name)
