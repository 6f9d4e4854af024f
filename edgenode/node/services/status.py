"""What a node says about itself."""

import asyncio
import os
import time
from dataclasses import asdict
from itertools import chain

from edgenode import __version__
from edgenode.cluster import rpc
from edgenode.cluster.server import Context, Handler
from edgenode.membership import Member
from edgenode.node.services.voting import VotingService
from edgenode.node.state import Node
from edgenode.wire import node_pb2 as wire


class StatusService:
    def __init__(self, node: Node, voting: VotingService) -> None:
        self._voting = voting
        self._node = node

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {rpc.GREET: self._greet, rpc.DESCRIBE: self._describe}

    async def _greet(self, request: wire.GreetRequest, context: Context, caller: Member) -> wire.Greeting:
        node = self._node
        return wire.Greeting(hints=node.hints, addresses=node.peers.addresses())

    async def _describe(
        self, request: wire.DescribeRequest, context: Context, caller: Member
    ) -> wire.Description:
        node = self._node
        links = list(node.peers.links.values())
        times: list[float | None] = [None] * len(links)
        if request.measure_links:
            times = await asyncio.gather(*map(node.peers.round_trip_s, links))
        return wire.Description(
            pid=os.getpid(),
            version=__version__,
            epoch=node.membership.epoch,
            model=self._model(),
            peers=[
                wire.PeerDescription(name=link.name, up=link.up, round_trip_s=seconds, trouble=link.trouble)
                for link, seconds in zip(links, times, strict=True)
            ],
            calibration=node.calibration.summary if node.calibration else "",
            stale=node.tuning.stale if node.tuning else (),
            images_run=node.batcher.images_run,
            images_queued=node.quota.images,
            problems=[
                *node.problems.values(),
                *chain.from_iterable(node.companion_problems.values()),
                *(
                    f"{link.discarded} malformed answers from {link.name} were discarded."
                    for link in links
                    if link.discarded
                ),
            ],
            voter=self._voting.describe(),
            unix_time=time.time(),
        )

    def _model(self) -> wire.ModelDescription | None:
        if self._node.served is None:
            return None
        model = self._node.served.model
        return wire.ModelDescription(
            name=model.card.name,
            digest=model.digest,
            macs=model.card.macs,
            provider=model.provider,
            seconds_per_image=model.seconds_per_image,
            geometry=asdict(model.card.geometry),
        )
