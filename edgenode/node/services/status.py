"""The Greet and Describe calls."""

import asyncio
import os
import time
from dataclasses import asdict

from edgenode import __version__
from edgenode.cluster import rpc
from edgenode.cluster.server import Context, Handler
from edgenode.cluster.state import ClusterState
from edgenode.inference.origin import Origin
from edgenode.membership import Member
from edgenode.problems import Problems
from edgenode.wire import node_pb2 as wire


class StatusService:
    """Tells a caller what this node is and how it fares, for `status`, `doctor` and the dashboard."""

    def __init__(self, cluster: ClusterState, origin: Origin, problems: Problems) -> None:
        self._cluster, self._origin, self._problems = cluster, origin, problems

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {rpc.GREET: self._greet, rpc.DESCRIBE: self._describe}

    async def _greet(self, request: wire.GreetRequest, context: Context, caller: Member) -> wire.Greeting:
        profiles = [
            self._origin.host.profile(),
            *(each.profile for each in self._cluster.peers.links.values()),
        ]
        return wire.Greeting(
            hints=self._origin.hints,
            addresses=self._cluster.peers.addresses(),
            height=self._origin.voter.height,
            relays=self._cluster.peers.relays(),
            geometries=[each.spec.geometry for each in profiles if each.model_digest],
        )

    async def _describe(
        self, request: wire.DescribeRequest, context: Context, caller: Member
    ) -> wire.Description:
        origin, peers = self._origin, self._cluster.peers
        links = list(peers.links.values())
        times: list[float | None] = [None] * len(links)
        peers.probe()
        if request.measure_links:
            times = await asyncio.gather(*map(peers.round_trip_s, links))
        return wire.Description(
            pid=os.getpid(),
            version=__version__,
            epoch=self._cluster.membership.epoch,
            model=self._model(),
            peers=[
                wire.PeerDescription(
                    name=link.name, up=link.up, round_trip_s=seconds, error=link.error, relay=link.relay
                )
                for link, seconds in zip(links, times, strict=True)
            ],
            calibration=origin.installed.summary if origin.installed else "",
            stale=origin.calibration.stale if origin.calibration else (),
            images_run=origin.host.batcher.images_run,
            images_queued=origin.host.quota.images,
            problems=self._problems.current(),
            voter=origin.voter.status(),
            unix_time=time.time(),
            traffic_bytes=peers.traffic.this_month(),
        )

    def _model(self) -> wire.ModelDescription | None:
        if self._origin.host.served is None:
            return None
        model = self._origin.host.served.model
        return wire.ModelDescription(
            name=model.card.name,
            digest=model.digest,
            macs=model.card.macs,
            provider=model.provider,
            seconds_per_image=model.seconds_per_image,
            geometry=asdict(model.card.geometry),
        )
