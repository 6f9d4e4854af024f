"""The model that a node serves, and how it is replaced while the node runs."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import asdict

from edgenode.errors import ModelError, UnavailableError
from edgenode.images.shrink import InputSpec
from edgenode.membership import Membership
from edgenode.problems import Problems
from edgenode.serving.batcher import Batcher, Quota
from edgenode.serving.model import Model
from edgenode.serving.model_store import ModelStore
from edgenode.serving.served_model import ServedModel
from edgenode.wire.peer_pb2 import Profile

_log = logging.getLogger(__name__)


class ModelHost:
    """A node's one model with its files and its queue. `served` is None while no model fits the cluster's classes."""

    def __init__(
        self, store: ModelStore, membership: Membership, problems: Problems, threads: int | None, lie: bool
    ) -> None:
        self.store = store
        self.served: ServedModel | None = None
        self.quota = Quota()
        # Held while the model files or the classes change.
        self.changing = asyncio.Lock()
        # Called after each change of model.
        self.watchers: list[Callable[[], None]] = []
        self._problems, self.threads, self._lie = problems, threads, lie
        self._why_none = ""
        self.serve(self._load_matching(membership))
        self.batcher = Batcher()

    def require_model(self) -> ServedModel:
        if self.served is None:
            raise UnavailableError(self._why_none)
        return self.served

    def profile(self) -> Profile:
        """What this node tells its peers with each heartbeat."""
        if self.served is None:
            return Profile(unix_time=time.time())
        model = self.served.model
        return Profile(
            model_digest=model.digest,
            macs=model.card.macs,
            spec=asdict(InputSpec.of([model.card.geometry])),
            seconds_per_image=model.seconds_per_image,
            unix_time=time.time(),
        )

    def fit(self, model: Model, membership: Membership) -> ServedModel:
        """Raises unless the model has the cluster's task and classes."""
        return ServedModel(model, membership, self._lie)

    def serve(self, served: ServedModel | None) -> None:
        self.served = served
        if served:
            self._problems.clear("model")
            _log.info("serving %s on %s", served.model.card.name, served.model.provider)
        else:
            self._problems.report("model", self._why_none)
        for watcher in self.watchers:
            watcher()

    async def follow(self, membership: Membership) -> None:
        if self.served is None or not self.served.fits(membership):
            async with self.changing:
                self.serve(await asyncio.to_thread(self._load_matching, membership))

    def _load_matching(self, membership: Membership) -> ServedModel | None:
        """The model in use or, once the cluster's classes have changed, the one that was staged for them."""
        slots, reasons = self.store.slots, []
        for digest in filter(None, (slots.current, slots.staged)):
            try:
                model = self.store.load(digest, self.threads)
            except ModelError as error:
                reasons.append(str(error))
                break
            try:
                served = self.fit(model, membership)
            except ModelError as error:
                reasons.append(str(error))
                continue
            if digest != slots.current:
                # On a full disk it stays staged, and is found the same way at the next start.
                with contextlib.suppress(OSError):
                    self.store.activate(digest)
            return served
        reason = reasons[0] if reasons else "The node has no model."
        self._why_none = f"{reason} Send one with `edgenode model push FILE --node {self._problems.name}`."
        return None
