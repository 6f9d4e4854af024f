"""The Infer stream: a node as a peer."""

import asyncio
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from edgenode import consensus, limits
from edgenode.cluster import addresses, rpc
from edgenode.cluster.peer_link import ACTIVE_S, HEARTBEAT_S, IDLE_BEATS
from edgenode.cluster.send_queue import SendQueue
from edgenode.cluster.server import Context, Handler
from edgenode.cluster.state import ClusterState
from edgenode.errors import ClusterError, EdgenodeError
from edgenode.membership import Member
from edgenode.problems import Problems
from edgenode.serving.batcher import ModelOutput, Quota
from edgenode.serving.host import ModelHost
from edgenode.wire import peer_pb2 as wire


class PeerService:
    """Runs this node's model for other origins, and sends them heartbeats."""

    def __init__(
        self,
        cluster: ClusterState,
        host: ModelHost,
        fleet: Callable[[], wire.FleetProfile],
        problems: Problems,
    ) -> None:
        self._name, self._peers, self._host, self._problems = cluster.name, cluster.peers, host, problems
        # The name and the process behind each open stream.
        self._streams: dict[SendQueue, tuple[str, bytes]] = {}
        self._addresses_told: dict[str, str] = {}
        self._worked_at: WeakKeyDictionary[SendQueue, float] = WeakKeyDictionary()
        self._fleet, self._beats = fleet, 0
        self._timer: asyncio.TimerHandle | None = None
        host.listeners.append(self.beat)

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {rpc.INFER: self._infer}

    async def _infer(self, _: Any, context: Context, caller: Member) -> None:
        first = await context.read()
        if not isinstance(first, wire.Asks):
            return
        self._check_introduction(first.introduction, context, caller)
        send_queue, quota = SendQueue(), Quota(self._host.quota)
        writer = asyncio.create_task(send_queue.drain(context.write))
        # The older stream may be left over from before a restart. If it still answers, two devices share a key.
        instance = first.introduction.instance
        for other, (name, other_instance) in self._streams.items():
            if name == caller.name and other_instance != instance:
                other.put(wire.Answers(reintroduce=True).SerializeToString())
        self._streams[send_queue] = (caller.name, instance)
        send_queue.put(self._heartbeat(self._peers.addresses()))
        if not self._timer:
            self.beat()
        try:
            message = first
            while isinstance(message, wire.Asks):
                for ask in message.asks:
                    self._start(ask, quota, send_queue)
                if message is not first and message.HasField("introduction"):
                    self._problems.report(
                        f"identity of {caller.name}",
                        f"Two devices are running as {caller.name}, perhaps from a cloned SD card: "
                        "remove it, and invite each device under a name of its own.",
                    )
                message = await context.read()
        finally:
            del self._streams[send_queue]
            if len({each for each in self._streams.values() if each[0] == caller.name}) < 2:
                self._problems.clear(f"identity of {caller.name}")
            writer.cancel()

    def _check_introduction(self, introduction: wire.Introduction, context: Context, caller: Member) -> None:
        if introduction.protocol != rpc.PROTOCOL:
            raise ClusterError(
                f"{caller.name} speaks protocol {introduction.protocol} and {self._name} speaks "
                f"{rpc.PROTOCOL}: install the same release of edgenode on both."
            )
        if link := self._peers.links.get(caller.name):
            source = addresses.split(unquote(context.peer()).partition(":")[2])[0]
            link.suggest(addresses.join(source, introduction.port))

    def beat(self, to_all: bool = True) -> None:
        """One timer serves every stream, and stops when there is none."""
        if self._timer:
            self._timer.cancel()
        self._beats += 1
        if self._streams:
            self._timer = asyncio.get_running_loop().call_later(
                HEARTBEAT_S, self.beat, self._beats % IDLE_BEATS == 0
            )
        else:
            self._timer = None
        known, active_since = self._peers.addresses(), time.monotonic() - ACTIVE_S
        has_news, self._addresses_told = known != self._addresses_told, known
        heartbeat = self._heartbeat(known if has_news else None)
        for send_queue in self._streams:
            if to_all or has_news or self._worked_at.get(send_queue, active_since) > active_since:
                send_queue.put(heartbeat)

    def _heartbeat(self, known: dict[str, str] | None) -> bytes:
        profile = self._host.profile()
        profile.consensus_version = consensus.VERSION
        profile.fleet.CopyFrom(self._fleet())
        return wire.Answers(profile=profile, addresses=known).SerializeToString()

    def _start(self, ask: wire.Ask, quota: Quota, send_queue: SendQueue) -> None:
        ask_id, images, served = ask.id, ask.images[:], self._host.served
        count, size = len(images), sum(map(len, images))

        def send(output: ModelOutput | None) -> None:
            self._worked_at[send_queue] = time.monotonic()
            answer = wire.Answer(id=ask_id)
            if output is not None:
                answer.probabilities = output.predictions.astype("<f4", copy=False).tobytes()
                answer.unreadable.extend(list(output.unreadable))
            send_queue.put(wire.Answers(answers=[answer]).SerializeToString())

        def finish(future: asyncio.Future[ModelOutput]) -> None:
            quota.release(count, size)
            send(None if future.exception() else future.result())

        if (
            not served
            or ask.classes_digest != served.classes_digest
            or not 0 < count <= limits.QUERY_MAX_IMAGES
        ):
            return send(None)
        try:
            quota.take(count, size)
        except EdgenodeError:
            return send(None)
        self._worked_at[send_queue] = now = time.monotonic()
        deadline = now + ask.timeout_ms / 1000
        self._host.batcher.submit(quota, served, images, ask.tta, deadline).add_done_callback(finish)
        return None
