"""Telling peers that are dead from peers that turn this node away, as they do once it has been removed."""

import asyncio
from collections.abc import Callable, Iterator

from edgenode.cluster.links.connection import WENT_SILENT
from edgenode.cluster.links.link import PeerLink
from edgenode.cluster.links.peers import Peers
from edgenode.cluster.transport import peek_certificate
from edgenode.errors import UnavailableError
from edgenode.problems import Problems
from edgenode.text import listed

_POLL_S = 5.0


class RefusingPeers:
    """A node that was removed while it was off is never told so: its handshakes just fail."""

    def __init__(self, peers: Peers, problems: Problems) -> None:
        self._peers, self._names = peers, set[str]()
        problems.include(self.sentences)

    @property
    def names(self) -> list[str]:
        links = self._peers.links.values()
        return (
            []
            if any(each.up for each in links)
            else [each.name for each in links if each.name in self._names]
        )

    def sentences(self) -> Iterator[str]:
        if names := self.names:
            yield (
                f"It is turned away by {listed(names, show=str)}, which can be reached: "
                "if this device was removed or replaced, stop it."
            )

    async def keep_checking(self, has_cameras: Callable[[], bool]) -> None:
        """Asks only while no peer is in reach, in a cluster with cameras, and twice: a peer may be starting."""
        earlier = set[str]()
        while True:
            await asyncio.sleep(_POLL_S)
            links = list(self._peers.links.values())
            links = [] if any(each.up for each in links) or not has_cameras() else links
            answers = await asyncio.gather(*map(_refuses, links))
            found = {link.name for link, refuses in zip(links, answers, strict=True) if refuses}
            self._names, earlier = found & earlier, found


async def _refuses(link: PeerLink) -> bool:
    # A peer that hangs may still complete a handshake.
    if not link.address or link.error == WENT_SILENT:
        return False
    try:
        return await asyncio.to_thread(peek_certificate, link.address) == link.peer.certificate
    except UnavailableError:
        return False
