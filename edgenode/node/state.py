"""What a running node knows and serves, and how that changes: a new epoch, model, calibration or peer."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import asdict, replace
from typing import Any

from edgenode import limits
from edgenode.cluster import addresses
from edgenode.cluster.folder import Folder
from edgenode.cluster.peer_link import PeerLink
from edgenode.cluster.peers import Peers
from edgenode.errors import ClusterError, EdgenodeError, ModelError, UnavailableError
from edgenode.fusion.applied_calibration import AppliedCalibration
from edgenode.fusion.calibration import Calibration
from edgenode.images.shrink import InputSpec
from edgenode.membership import NODE, Membership
from edgenode.node.tally import ModeCounters
from edgenode.options import MODES
from edgenode.serving.batcher import Batcher
from edgenode.serving.model import Model
from edgenode.serving.model_store import ModelStore
from edgenode.serving.quota import Quota
from edgenode.serving.served_model import ServedModel
from edgenode.settings.node import NodeSettings
from edgenode.wire import node_pb2, peer_pb2

CALIBRATION_FILE = "calibration.json"
# Clients are advised to keep a query within these. Each node adds messages, which a larger query spreads.
_QUERY_S, _QUERY_IMAGES_PER_NODE, _QUERY_IMAGES_MOST = 0.05, 16, 64
_DEFAULT_LISTEN = f"{addresses.EVERY_INTERFACE}:{addresses.DEFAULT_PORT}"
_SHORT_SIDE_MAX = 4 * limits.MODEL_MAX_SIDE_PIXELS

_log = logging.getLogger(__name__)


class Node:
    def __init__(self, folder: Folder, settings: NodeSettings) -> None:
        self.folder = folder
        self.settings = settings
        self.cluster = folder.read_cluster()
        self.identity = folder.identity(NODE)
        self.name = self._own_name()
        self.listen_address = settings.listen or self.cluster.addresses.get(self.name, _DEFAULT_LISTEN)
        self.models = ModelStore(folder.path)
        self.served: ServedModel | None = None
        self.calibration: Calibration | None = None
        self.tuning: AppliedCalibration | None = None
        self.spec = InputSpec(0)
        self.hints = node_pb2.ClientHints()
        # By subject, so that each clears when its cause does.
        self.problems: dict[str, str] = {}
        self.companion_problems: dict[str, list[str]] = {}
        self.quota = Quota()
        self.tallies = {mode: ModeCounters() for mode in MODES}
        self.batcher = Batcher()
        self.peers = Peers(self.name, addresses.split(self.listen_address)[1], self.identity, self._on_link)
        # Held while the model files or the classes change.
        self.changing = asyncio.Lock()
        self._saving = asyncio.Lock()
        self.model_watchers: list[Callable[[], None]] = []
        self.link_watchers: list[Callable[[PeerLink], None]] = []
        self.epoch_watchers: list[Callable[[Membership], None]] = []
        self._entering: set[asyncio.Task[None]] = set()

    @property
    def membership(self) -> Membership:
        return self.cluster.membership

    async def start(self) -> None:
        self._read_calibration()
        self.serve(self._load_matching_model(self.membership))
        await self.peers.follow(self.membership, self.cluster.addresses, self.settings.peers)
        await self._save_cluster({self.name: addresses.from_this_machine(self.listen_address)})

    async def close(self) -> None:
        await self.epoch_entered()
        await self.peers.close()
        self.batcher.close()

    def enter_epoch(self, membership: Membership) -> None:
        """Who is trusted changes at once. Links, the model and the file follow, until `epoch_entered` returns."""
        if membership.epoch <= self.membership.epoch:
            return
        _log.info("epoch %d has %d nodes", membership.epoch, len(membership.nodes))
        self.cluster = self.cluster.advanced(membership)
        self._retune()
        for watcher in self.epoch_watchers:
            watcher(membership)
        self._in_background(self._catch_up_with_epoch())

    async def epoch_entered(self) -> None:
        while self._entering:
            await asyncio.wait(self._entering)

    def require_model(self) -> ServedModel:
        if self.served is None:
            raise UnavailableError(self.problems["model"])
        return self.served

    def profile(self) -> peer_pb2.Profile:
        if self.served is None:
            return peer_pb2.Profile(unix_time=time.time())
        model = self.served.model
        return peer_pb2.Profile(
            model_digest=model.digest,
            macs=model.card.macs,
            spec=asdict(InputSpec.of([model.card.geometry])),
            seconds_per_image=model.seconds_per_image,
            unix_time=time.time(),
        )

    def prepare(self, model: Model, membership: Membership) -> ServedModel:
        return ServedModel(model, membership.classes, lie=self.settings.drill == "lie")

    def load_model(self, digest: str) -> Model:
        return Model(self.models.read(digest), str(self.models.path(digest)), self.settings.threads)

    def serve(self, served: ServedModel | None) -> None:
        self.served = served
        if served:
            self.problems.pop("model", None)
            _log.info("serving %s on %s", served.model.card.name, served.model.provider)
        for watcher in self.model_watchers:
            watcher()
        self._retune()

    def calibrate(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.problems.pop("calibration", None)
        self._retune()

    async def _catch_up_with_epoch(self) -> None:
        await self.peers.follow(self.membership, self.cluster.addresses, self.settings.peers)
        if self.served is None or self.served.class_names != self.membership.classes:
            async with self.changing:
                self.serve(await asyncio.to_thread(self._load_matching_model, self.membership))
        await self._save_cluster({})

    async def _save_cluster(self, moved: dict[str, str]) -> None:
        try:
            async with self._saving:
                await asyncio.to_thread(self.folder.update_cluster, self.cluster, moved)
        except (OSError, EdgenodeError) as cause:
            _log.error("cluster.json was not updated: %s", cause)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._entering.add(task)
        task.add_done_callback(self._entering.discard)

    def _own_name(self) -> str:
        for node in self.membership.nodes:
            if node.certificate == self.identity.certificate:
                return node.name
        raise ClusterError(
            f"The node in {self.folder.path} was removed from its cluster: join again in a new folder."
        )

    def _load_matching_model(self, membership: Membership) -> ServedModel | None:
        """The model in use or, once the cluster's classes have changed, the one that was staged for them."""
        slots, reasons = self.models.slots, []
        for digest in filter(None, (slots.current, slots.staged)):
            try:
                model = self.load_model(digest)
            except ModelError as error:
                reasons.append(str(error))
                break
            try:
                served = self.prepare(model, membership)
            except ModelError as error:
                reasons.append(str(error))
                continue
            if digest != slots.current:
                with contextlib.suppress(
                    OSError
                ):  # It stays staged, and is found the same way at the next start.
                    self.models.activate(digest)
            return served
        reason = reasons[0] if reasons else "The node has no model."
        self.problems["model"] = f"{reason} Send one with `edgenode model push FILE --node {self.name}`."
        _log.error("%s", self.problems["model"])
        return None

    def _read_calibration(self) -> None:
        path = self.folder.path / CALIBRATION_FILE
        try:
            if path.exists():
                self.calibration = Calibration.from_json(path.read_bytes())
        except (EdgenodeError, OSError) as error:
            self.problems["calibration"] = f"{path} is not used: {error}"
            _log.error("%s", self.problems["calibration"])

    def _on_link(self, link: PeerLink) -> None:
        self._retune()
        if link.up and link.address and link.address != self.cluster.addresses.get(link.name):
            self.cluster = replace(self.cluster, addresses=self.cluster.addresses | {link.name: link.address})
            self._in_background(self._save_cluster({link.name: link.address}))
        for watcher in self.link_watchers:
            watcher(link)

    def _retune(self) -> None:
        profiles = {self.name: self.profile()} | {
            name: link.profile for name, link in self.peers.links.items()
        }
        slowest_s = max(1e-6, *(profile.seconds_per_image for profile in profiles.values()))
        worthwhile = min(_QUERY_IMAGES_MOST, _QUERY_IMAGES_PER_NODE * len(profiles))
        own, known = profiles[self.name], [each.spec for each in profiles.values() if each.model_digest]
        if self.served and all(each == own.spec for each in known):
            self.spec = InputSpec.of([self.served.geometry])
        else:
            self.spec = InputSpec(min(max((each.short_side for each in known), default=0), _SHORT_SIDE_MAX))
        self.hints = node_pb2.ClientHints(
            epoch=self.membership.epoch,
            spec=asdict(self.spec),
            query_images=max(1, min(worthwhile, int(_QUERY_S / slowest_s))),
        )
        models = {
            name: profile.model_digest.hex() for name, profile in profiles.items() if profile.model_digest
        }
        if self.calibration:
            self.tuning = AppliedCalibration(self.calibration, self.name, models, self.membership.classes)
            if self.served:
                self.served.augmentations = self.calibration.augmentations(models[self.name])
