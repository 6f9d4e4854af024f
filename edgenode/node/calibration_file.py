"""A node's calibration on its disk, and how a node that has none gets the cluster's."""

import asyncio
import contextlib
import hashlib
import logging
from collections import defaultdict

from edgenode.cluster import rpc
from edgenode.cluster.links.link import PeerLink
from edgenode.cluster.state import ClusterState
from edgenode.consensus import liars_tolerated
from edgenode.errors import DataError, EdgenodeError
from edgenode.files import write_atomically
from edgenode.fusion.calibration import Calibration
from edgenode.inference.origin import Origin
from edgenode.limits import ATTACHMENT_TIMEOUT_S
from edgenode.problems import Problems
from edgenode.wire import fleet_pb2

FILE_NAME = "calibration.json"
_SUBJECT = "calibration"
_TAG_BYTES = 12
_POLL_S = 1.0

_log = logging.getLogger(__name__)


class StoredCalibration:
    """The calibration in force at this node. `tag` names it to the peers, and is empty without one."""

    def __init__(self, cluster: ClusterState, origin: Origin, problems: Problems) -> None:
        self._cluster, self._origin, self._problems = cluster, origin, problems
        self.path, self.tag = cluster.folder.path / FILE_NAME, b""
        try:
            if self.path.exists():
                origin.calibrate(Calibration.from_json(content := self.path.read_bytes()))
                self.tag = _tag(content)
        except (EdgenodeError, OSError) as error:
            problems.report(_SUBJECT, f"{self.path} is not used: {error}")

    async def install(self, content: bytes) -> None:
        calibration = await asyncio.to_thread(Calibration.from_json, content)
        try:
            await asyncio.to_thread(write_atomically, self.path, content)
        except OSError as cause:
            raise EdgenodeError(f"The node cannot write to its folder: {cause.strerror}.") from None
        self._origin.calibrate(calibration)
        self.tag = _tag(content)
        self._problems.clear(_SUBJECT)

    async def restore(self) -> None:
        """Ends once this node has a file. It takes one that more peers hold than may lie."""
        while not self.path.exists():
            await asyncio.sleep(_POLL_S)
            holders = defaultdict(list)
            for link in self._cluster.peers.links.values():
                if link.up and link.profile.fleet.calibration:
                    holders[link.profile.fleet.calibration].append(link)
            tag, links = max(holders.items(), key=lambda each: len(each[1]), default=(b"", []))
            for link in links if len(links) > liars_tolerated(len(self._cluster.membership.voters)) else ():
                with contextlib.suppress(EdgenodeError):
                    await self._fetch(link, tag)
                    return
            if links and not self.path.exists():
                sentence = (
                    f"It lacks the calibration that {links[0].name} has: run `edgenode calibrate` again."
                )
                self._problems.report(_SUBJECT, sentence)
                await asyncio.sleep(10 * _POLL_S)
            else:
                self._problems.clear(_SUBJECT)

    async def _fetch(self, link: PeerLink, tag: bytes) -> None:
        content = (
            await link.call(rpc.FETCH_CALIBRATION, fleet_pb2.FleetRequest(), ATTACHMENT_TIMEOUT_S)
        ).content
        if _tag(content) != tag:
            raise DataError(f"{link.name} sent another calibration than it named.")
        async with self._origin.host.changing:
            if not self.path.exists():
                await self.install(content)
                _log.info("%s has the cluster's calibration, from %s", self._cluster.name, link.name)


def _tag(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_TAG_BYTES]
