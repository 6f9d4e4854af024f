"""The Admin service: changes to a running node."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from edgenode.cluster import model_transfer, rpc
from edgenode.cluster.server import Context, Handler
from edgenode.cluster.state import ClusterState
from edgenode.errors import EdgenodeError, ModelError
from edgenode.fusion.calibration import Calibration
from edgenode.membership import Member
from edgenode.node.calibration_file import StoredCalibration
from edgenode.serving.host import ModelHost
from edgenode.serving.model import Model
from edgenode.wire import admin_pb2 as wire

T = TypeVar("T")


class AdminService:
    """Replaces a node's model or calibration. Nothing in use is touched until its replacement has been checked."""

    def __init__(self, cluster: ClusterState, host: ModelHost, calibration: StoredCalibration) -> None:
        self._cluster, self._host, self._calibration = cluster, host, calibration
        self._staged_calibration = b""

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        changes: dict[rpc.Rpc, Handler] = {
            rpc.STAGE_MODEL: self._stage_model,
            rpc.ACTIVATE_MODEL: self._activate_model,
            rpc.STAGE_PREVIOUS_MODEL: self._stage_previous_model,
            rpc.STAGE_CALIBRATION: self._stage_calibration,
            rpc.ACTIVATE_CALIBRATION: self._activate_calibration,
        }
        return {method: self._uninterrupted(handler) for method, handler in changes.items()}

    def _uninterrupted(self, handler: Handler) -> Handler:
        """One change at a time, and a caller that hangs up cannot stop it between the disk and memory."""

        async def alone(request: Any, context: Context, caller: Member) -> Any:
            async with self._host.changing:
                return await handler(request, context, caller)

        return lambda request, context, caller: asyncio.shield(alone(request, context, caller))

    async def _stage_model(
        self, chunks: AsyncIterator[wire.ModelChunk], context: Context, _: Member
    ) -> wire.Digest:
        receiver = model_transfer.ModelReceiver()
        async for chunk in chunks:
            receiver.add(chunk)
        content = await _off_loop(receiver.content)
        model = await _off_loop(lambda: Model(content, "The pushed model", self._host.threads))
        if not (receiver.first and receiver.first.new_classes):
            try:
                self._host.fit(model, self._cluster.membership)
            except ModelError as error:
                raise ModelError(
                    f"{error} To change every node's classes, push a folder with --replace-classes."
                ) from None
        await _off_loop(lambda: self._host.store.stage(content))
        return wire.Digest(sha256=model.digest)

    async def _stage_previous_model(
        self, request: wire.PreviousModelRequest, context: Context, _: Member
    ) -> wire.PreviousModel:
        host, previous = self._host, self._host.store.slots.previous
        if previous is None:
            raise ModelError("There is no earlier model to go back to.")
        model = await _off_loop(lambda: host.store.load(previous, host.threads))
        await _off_loop(lambda: host.store.stage(host.store.read(previous)))
        same_classes = set(model.card.labels) == set(self._cluster.membership.classes)
        return wire.PreviousModel(
            sha256=model.digest, other_classes=() if same_classes else model.card.labels
        )

    async def _activate_model(self, request: wire.Digest, context: Context, _: Member) -> wire.Done:
        host, digest = self._host, request.sha256.hex()
        if digest not in (host.store.slots.staged, host.store.slots.current):
            raise ModelError("That model is not staged here, perhaps because of another push: push it again.")
        served = host.fit(
            await _off_loop(lambda: host.store.load(digest, host.threads)), self._cluster.membership
        )
        await _off_loop(lambda: host.store.activate(digest))
        host.serve(served)
        return wire.Done()

    async def _stage_calibration(
        self, request: wire.CalibrationFile, context: Context, _: Member
    ) -> wire.Digest:
        await _off_loop(lambda: Calibration.from_json(request.content))
        self._staged_calibration = request.content
        return wire.Digest(sha256=hashlib.sha256(request.content).digest())

    async def _activate_calibration(self, request: wire.Digest, context: Context, _: Member) -> wire.Done:
        content = self._staged_calibration
        if not content or hashlib.sha256(content).digest() != request.sha256:
            raise EdgenodeError("That calibration is not staged here: run `edgenode calibrate` again.")
        await self._calibration.install(content)
        self._staged_calibration = b""
        return wire.Done()


async def _off_loop(work: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(work)
    except OSError as cause:
        raise EdgenodeError(f"The node cannot write to its folder: {cause.strerror}.") from None
