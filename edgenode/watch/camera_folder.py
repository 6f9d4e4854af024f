"""The folder that a node keeps for each camera that it runs, until that camera's removal has been dealt with."""

import shutil
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from edgenode.errors import EdgenodeError
from edgenode.files import write_if_changed
from edgenode.records.cameras import (
    DESTINATIONS_FILE,
    FOLDER,
    camera_folders,
    pack_destinations,
    unpack_settings,
)
from edgenode.records.record import Record
from edgenode.records.store import RecordStore
from edgenode.settings.watch import WatchSettings
from edgenode.text import slug
from edgenode.wire import fleet_pb2 as wire


class CameraFolder:
    """Its mask and pins, its last destinations, and a spare of its records. A full disk costs only the last two."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, node_folder: Path, name: str) -> "CameraFolder":
        return cls(node_folder / FOLDER / slug(name))

    @classmethod
    def all_in(cls, node_folder: Path) -> list["CameraFolder"]:
        return [cls(each) for each in camera_folders(node_folder)]

    def last_destinations(self) -> WatchSettings | None:
        with suppress(OSError, EdgenodeError):
            return unpack_settings((self.path / DESTINATIONS_FILE).read_bytes(), self.path / "last")
        return None

    def save(self, settings: WatchSettings, records: wire.RecordUploads) -> None:
        with suppress(OSError):
            write_if_changed(self.path / "records", records.SerializeToString(deterministic=True))
            write_if_changed(self.path / DESTINATIONS_FILE, pack_destinations(settings))

    def restore(self, store: RecordStore) -> None:
        """A node whose store was damaged may have no peer to copy from. Whatever is newer in the store stands."""
        with suppress(OSError, DecodeError):
            uploads = wire.RecordUploads.FromString((self.path / "records").read_bytes()).uploads
            records = [(Record(each.record), each.attachments) for each in uploads]
            if lost := [each for each in records if not store.find(*each[0].key)]:
                store.add(lost)

    def delete(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
