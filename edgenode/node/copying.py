"""Keeping copies of the peers' records, so that cameras and alerts outlive a device."""

import asyncio
import contextlib
from collections.abc import Collection
from functools import partial

from edgenode import limits
from edgenode.alerts import END, START
from edgenode.background import BackgroundTasks
from edgenode.cluster.links.link import PeerLink
from edgenode.errors import DeadlineError, EdgenodeError, UnavailableError
from edgenode.node.fleet_state import FleetState
from edgenode.problems import Problems
from edgenode.records.cameras import DESTINATIONS
from edgenode.records.pull import RecordPuller
from edgenode.records.record import CAMERA, MASK, Record
from edgenode.records.store import generation_of

_RETRY_S = 5.0


class RecordCopier:
    """Reads a peer's store when its profile shows that it has changed, so that an idle cluster sends nothing."""

    def __init__(self, state: FleetState, problems: Problems) -> None:
        self._state, self._cluster = state, state.cluster
        self._puller = RecordPuller(state.store, lambda: state.cluster.file.epochs, copying=True)
        # By peer and pass: how far its store has been copied into this one, which is of this generation.
        self._copied: dict[tuple[str, bool], int] = {}
        self._generation = 0
        # By peer: how far it has copied this store.
        self._copied_by: dict[str, int] = {}
        self._pulling: set[tuple[str, bool]] = set()
        # By peer and pass: why its last pulls failed. One failure may only mean that it is an epoch ahead.
        self._failures: dict[tuple[str, bool], list[str]] = {}
        problems.include(self._problems)
        self._progressed = asyncio.Event()
        self._tasks = BackgroundTasks()
        state.cluster.peers.profile_listeners.append(self._on_profile)

    async def close(self) -> None:
        self._cluster.peers.profile_listeners.remove(self._on_profile)
        await self._tasks.cancel()

    def note_copied(self, peer: str, cursor: int) -> None:
        self._copied_by[peer] = cursor
        self._progressed.set()

    async def await_copy(self) -> None:
        await self._state.refresh()
        cursor, keepers = self._state.cursor, self._keepers(self._cluster.name)

        async def wait() -> None:
            while keepers and not any(
                cursor <= self._copied_by.get(each, 0) <= self._state.cursor for each in keepers
            ):
                self._progressed.clear()
                await self._progressed.wait()

        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(wait(), limits.COPY_WAIT_S)

    def _keepers(self, owner: str) -> list[str]:
        """The nodes in reach that follow it on the list. Pictures on every node would eat a large fleet's links."""
        names, reached = [node.name for node in self._cluster.membership.nodes], self._state.nodes_in_reach()
        at = names.index(owner) if owner in names else 0
        following = [each for each in names[at:] + names[:at] if each in reached and each != owner]
        return following[: limits.PICTURE_COPIES]

    def _wanted(self, with_pictures: bool, record: Record) -> Collection[str]:
        body, own = record.body, self._cluster.name
        if body.kind in (CAMERA, MASK):
            return [each for each in body.attachments if each != DESTINATIONS or self._state.accepts_cameras]
        keeps = (
            with_pictures and body.kind in (START, END) and own in (body.owner, *self._keepers(body.owner))
        )
        return list(body.attachments) if keeps else []

    def _problems(self) -> list[str]:
        reached = self._state.nodes_in_reach()
        causes = (each[-1] for (name, _), each in self._failures.items() if name in reached and len(each) > 1)
        return [f"Alerts and cameras are not copied here. {each}" for each in dict.fromkeys(causes)]

    def _on_profile(self, link: PeerLink) -> None:
        if self._generation != (generation := generation_of(self._state.cursor)):
            if self._generation:
                self._copied.clear()
            self._generation = generation
        # Two passes side by side, so that on a slow link no camera or receipt waits behind pictures.
        for key in ((link.name, False), (link.name, True)):
            if link.profile.fleet.records != self._copied.get(key, 0) and key not in self._pulling:
                self._pulling.add(key)
                self._tasks.start(self._pull(link, with_pictures=key[1]))

    async def _pull(self, link: PeerLink, with_pictures: bool) -> None:
        # Once its owner agrees, a node needs attachments of records that it has passed.
        role = "sender" if self._state.accepts_cameras else "keeper"
        source = f"{role} of {'pictures' if with_pictures else 'records'} {link.name}"
        key, shown = (link.name, with_pictures), link.profile.fleet.records
        try:
            await self._puller.pull(source, link.call, partial(self._wanted, with_pictures), with_pictures)
        except EdgenodeError as error:
            if not isinstance(error, UnavailableError | DeadlineError):
                self._failures[key] = [*self._failures.get(key, ())[-1:], str(error)]
            await asyncio.sleep(_RETRY_S)
        else:
            self._copied[key] = shown
            self._failures.pop(key, None)
        finally:
            self._pulling.discard(key)
        await self._state.refresh()
        if link.up and self._cluster.peers.links.get(link.name) is link:
            self._on_profile(link)
