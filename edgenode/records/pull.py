"""Bringing a store up to date from a node's. Nodes do it to keep copies, and `edgenode alerts` to read."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from weakref import WeakValueDictionary

from edgenode import limits
from edgenode.cluster import rpc
from edgenode.errors import DataError
from edgenode.membership import Membership
from edgenode.records.record import Record
from edgenode.records.store import RecordStore
from edgenode.wire import fleet_pb2 as wire

# Names those of a record's attachments that are to be fetched with it.
WantedAttachments = Callable[[Record], Collection[str]]


class RecordPuller:
    """Reads several nodes at once into one store, and fetches from just one of them what they all have."""

    def __init__(
        self, store: RecordStore, epochs: Callable[[], Sequence[Membership]], copying: bool = False
    ) -> None:
        """A node that keeps copies takes only shared records."""
        self._store, self._epochs, self._copying = store, epochs, copying
        self._fetching = asyncio.Lock()
        self._downloading: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def pull(
        self,
        source: str,
        call: rpc.UnaryCall,
        wanted: WantedAttachments | None = None,
        with_pictures: bool = False,
    ) -> None:
        """How far it has got is saved under the name `source`."""
        cursor = await asyncio.to_thread(self._store.cursor_of, source)
        # A liar's list would never end.
        for _ in range(2 * limits.NODES_MAX * limits.RECORDS_MAX // limits.RECORD_PAGE_MAX):
            request = wire.RecordCursor(after=cursor, copying=self._copying, with_pictures=with_pictures)
            page = await call(rpc.LIST_RECORDS, request, limits.RECORD_TIMEOUT_S)
            if page.cursor == cursor:
                return
            listed = page.records[: limits.RECORD_PAGE_MAX]
            for at in range(0, len(listed), limits.RECORD_FETCH_MAX):
                await self._fetch([each.digest for each in listed[at : at + limits.RECORD_FETCH_MAX]], call)
            if wanted:
                await self._download_all(listed, wanted, call)
            cursor = page.cursor
            await asyncio.to_thread(self._store.set_cursor, source, cursor)
        raise DataError("Its list of records has no end.")

    async def _fetch(self, digests: list[bytes], call: rpc.UnaryCall) -> None:
        async with self._fetching:
            known = await asyncio.to_thread(self._store.by_digest, digests)
            if missing := [each for each in digests if each not in known]:
                request = wire.RecordDigests(digests=missing)
                fetched = await call(rpc.FETCH_RECORDS, request, limits.RECORD_TIMEOUT_S)
                await asyncio.to_thread(self._keep, fetched.records[: len(missing)], self._epochs())

    def _keep(self, signed: Sequence[bytes], epochs: Sequence[Membership]) -> None:
        records = filter(None, (Record.verified(each, epochs) for each in signed))
        self._store.add([(each, {}) for each in records if each.body.shared or not self._copying])

    async def _download_all(
        self, listed: Sequence[wire.ListedRecord], wanted: WantedAttachments, call: rpc.UnaryCall
    ) -> None:
        offered = {each.digest: each.attachments for each in listed if each.attachments}
        for digest, record in (await asyncio.to_thread(self._store.by_digest, offered)).items():
            if names := set(wanted(record)) & set(offered[digest]):
                async with self._downloading.setdefault(digest, asyncio.Lock()):
                    await download(self._store, record, names, call)


async def download(store: RecordStore, record: Record, names: Collection[str], call: rpc.UnaryCall) -> None:
    """Stores those of the named attachments that the store lacks and the node has, even if the link then breaks."""
    files: dict[str, bytes] = {}
    try:
        lacking = set(names).difference(await asyncio.to_thread(store.attachment_names, record))
        # The alert's own picture comes first, in case the device does not last.
        for name in sorted(lacking, key=lambda each: (each != "frame", each != "whole_frame", each)):
            request = wire.AttachmentName(record=record.digest, name=name)
            content = (await call(rpc.FETCH_ATTACHMENT, request, limits.ATTACHMENT_TIMEOUT_S)).content
            if record.is_attachment(name, content):
                files[name] = content
    finally:
        if files:
            await asyncio.to_thread(store.add, [(record, files)])
