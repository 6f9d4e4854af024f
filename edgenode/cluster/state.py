"""A running node's place in its cluster, and how that changes with each epoch."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from edgenode.background import BackgroundTasks
from edgenode.cluster import addresses
from edgenode.cluster.folder import Folder
from edgenode.cluster.links.link import PeerLink
from edgenode.cluster.links.peers import Peers
from edgenode.errors import ClusterError, EdgenodeError
from edgenode.membership import NODE, Membership

_DEFAULT_LISTEN = f"{addresses.EVERY_INTERFACE}:{addresses.DEFAULT_PORT}"
_log = logging.getLogger(__name__)


class ClusterState:
    """Who this node is, the membership list in force and the links to its peers. It keeps cluster.json in step."""

    def __init__(self, folder: Folder, listen: str | None, fixed_addresses: Mapping[str, str]) -> None:
        self.folder = folder
        self.file = folder.read_cluster()
        self.membership = self.file.membership
        self.identity = folder.identity(NODE)
        if not (own := self.membership.by_certificate.get(self.identity.certificate)):
            raise ClusterError(
                f"The node in {folder.path} was removed from its cluster: join again in a new folder."
            )
        self.name = own.name
        self.listen_address = listen or self.file.addresses.get(self.name, _DEFAULT_LISTEN)
        self.peers = Peers(self.name, self.listen_address, folder, fixed_addresses)
        self.peers.address_listeners.append(self._note_address)
        # The first are called at once on a new epoch. The slow ones then run in the background, in `updates`.
        self.epoch_listeners: list[Callable[[Membership], None]] = []
        self.slow_epoch_listeners: list[Callable[[Membership], Awaitable[None]]] = []
        self._saving = asyncio.Lock()
        self.updates = BackgroundTasks()

    async def start(self) -> None:
        self.peers.follow(self.membership, self.file.addresses)
        await self._save({self.name: addresses.from_this_machine(self.listen_address)})

    async def close(self) -> None:
        await self.updates.wait()
        await self.peers.close()

    def enter_epoch(self, membership: Membership) -> None:
        """Who is trusted changes at once. Links, the model and the file follow."""
        if membership.epoch <= self.membership.epoch:
            if self.file.epochs[membership.epoch].previous_end != membership.previous_end:
                self.file = self.file.advanced(membership)
                self.updates.start(self._save({}))
            return
        _log.info("epoch %d has %d nodes", membership.epoch, len(membership.nodes))
        self.file = self.file.advanced(membership)
        self.membership = self.file.membership
        for listener in self.epoch_listeners:
            listener(membership)
        self.updates.start(self._follow_epoch())

    async def _follow_epoch(self) -> None:
        self.peers.follow(self.membership, self.file.addresses)
        for listener in self.slow_epoch_listeners:
            await listener(self.membership)
        await self._save({})

    def _note_address(self, link: PeerLink) -> None:
        if link.address and link.address != self.file.addresses.get(link.name):
            self.file = replace(self.file, addresses=self.file.addresses | {link.name: link.address})
            self.updates.start(self._save({link.name: link.address}))

    async def _save(self, moved: dict[str, str]) -> None:
        try:
            async with self._saving:
                await asyncio.to_thread(self.folder.update_cluster, self.file, moved)
        except (OSError, EdgenodeError) as cause:
            _log.error("cluster.json was not updated: %s", cause)
