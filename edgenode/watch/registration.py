"""Making known to the fleet the cameras that a device's owner has set up, in node.toml or by hand."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from edgenode.errors import EdgenodeError
from edgenode.records.cameras import BY_HAND, camera_draft, camera_entries
from edgenode.records.record import CAMERA, MASK, RecordAuthor, RecordDraft
from edgenode.records.sealing import own_key
from edgenode.settings.watch import WatchSettings
from edgenode.watch.archive import AlertArchive

_log = logging.getLogger(__name__)


def register(archive: AlertArchive, settings: WatchSettings, set_by: str, shown_source: str) -> None:
    folder, member = archive.folder, archive.author.member
    key = own_key(folder, archive.membership) if archive.is_shared else None
    draft = camera_draft(member.name, settings, set_by, shown_source, key)
    stored = archive.store.find(member.name, draft.subject, CAMERA)
    if not (stored and draft.repeats(stored) and stored.is_by(member, folder.read_cluster().epochs)):
        _write(archive, draft)


def unregister(archive: AlertArchive, name: str) -> None:
    """With its mask, which would otherwise blind a part of the next camera of that name."""
    member = archive.author.member.name
    for kind in (MASK, CAMERA):
        if archive.store.find(member, name, kind):
            _write(archive, RecordDraft(member, name, kind))


@contextmanager
def registered_by_hand(archive: AlertArchive, settings: WatchSettings, shown_source: str) -> Iterator[None]:
    """If the watcher is killed or fails, its record stays, and so its death shows."""
    assert settings.name
    try:
        stored = archive.store.find(archive.author.member.name, settings.name, CAMERA)
        # While the node is stopped, its camera may be tried by hand under the same name.
        is_listed = all(each.set_by == BY_HAND for each in camera_entries(filter(None, [stored])))
        if is_listed:
            register(archive, settings, BY_HAND, shown_source)
    except EdgenodeError as error:
        is_listed = False
        _log.error("%s cannot be shown in `camera list`. %s", settings.name, error)
    yield
    try:
        if is_listed:
            unregister(archive, settings.name)
    except EdgenodeError as error:
        _log.error("%s stays in `camera list`. %s", settings.name, error)


def _write(archive: AlertArchive, draft: RecordDraft) -> None:
    """In the newest epoch, or it would not stand over what the admin wrote since this process began."""
    archive.store.write(RecordAuthor(archive.folder, archive.folder.read_cluster().membership), draft)
