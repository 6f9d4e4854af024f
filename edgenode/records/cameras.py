"""A camera as a record: what every member sees of it, and its settings in the forms that travel."""

import base64
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from edgenode import limits
from edgenode.errors import EdgenodeError, SettingsError
from edgenode.files import parse_versioned, write_if_changed
from edgenode.membership import Member, Membership
from edgenode.records.record import CAMERA, Record, RecordDraft
from edgenode.records.sealing import seal
from edgenode.scene.mask import Mask
from edgenode.settings.toml import build
from edgenode.settings.watch import WatchSettings

# A camera's attachments. Only its own device can read the first. The second is all that a peer needs to tell of it.
SEALED, DESTINATIONS = "sealed settings", "destinations"
# Where a node keeps the files of the cameras that it runs.
FOLDER, DESTINATIONS_FILE = "watch/cameras", "destinations.json"
BY_ADMIN, BY_SETTINGS, BY_HAND = "admin", "settings", "hand"
CONSENT_REMEDY = "set accept_cameras = true in its node.toml, and restart it"

_FORMAT = 1
_FILE_KEYS = ("mask", "pin_source", "pin_webhook", "pin_mqtt")
_DESTINATION_KEYS = (
    "name",
    "alert_on",
    "webhook",
    "mqtt",
    "notify",
    "home_assistant",
    "pin_webhook",
    "pin_mqtt",
)


class _CameraContent(msgspec.Struct, frozen=True):
    """The public part of a camera's record."""

    set_by: str
    # Its scheme, host and port, or its path.
    source: str
    alert_on: tuple[str, ...]
    destinations: tuple[str, ...]


@dataclass(frozen=True)
class CameraEntry:
    """One camera of the fleet, which its node and its name identify."""

    node: str
    name: str
    set_by: str
    source: str
    alert_on: tuple[str, ...]
    # The keys of those that peers can tell.
    destinations: tuple[str, ...]
    record: Record

    def is_devices_own(self, device: Member | None, epochs: Sequence[Membership]) -> bool:
        """Whether this device's owner set it up. One of a device that was replaced is the admin's to change."""
        return self.set_by != BY_ADMIN and self.record.is_by(device, epochs)

    def why_not_run(self, accepts_cameras: bool) -> str | None:
        """For one that is not the device's own."""
        if SEALED not in self.record.body.attachments:
            return (
                f"It was set up on the device that {self.node} replaced, which shared no copy of its settings: "
                "add it again with `edgenode camera add --replace`, or remove it."
            )
        if not accepts_cameras:
            return f"It is not watched, since {self.node} takes no cameras from the admin: {CONSENT_REMEDY}."
        return None


def camera_entries(records: Iterable[Record]) -> list[CameraEntry]:
    contents = [(each, each.read(_CameraContent)) for each in records if each.body.kind == CAMERA]
    found = [
        CameraEntry(each.body.owner, each.body.subject, **msgspec.structs.asdict(content), record=each)
        for each, content in contents
        if content
    ]
    return sorted(found, key=lambda each: (each.name, each.node))


def camera_folders(node_folder: Path) -> list[Path]:
    return [each.parent for each in sorted((node_folder / FOLDER).glob(f"*/{DESTINATIONS_FILE}"))]


def removed_node_problem(node: str) -> str:
    return (
        f"It is not watched, since {node} was removed: invite a device under that name, or remove the camera."
    )


def camera_draft(
    node: str, settings: WatchSettings, set_by: str, source: str, key: bytes | None
) -> RecordDraft:
    """Without a `key`, for want of the owner's consent, it tells no more than the camera's name and classes."""
    assert settings.name
    if key is None:
        return RecordDraft(node, settings.name, CAMERA, _CameraContent(set_by, "", settings.alert_on, ()))
    attachments = {DESTINATIONS: pack_destinations(settings)}
    if set_by != BY_HAND:
        attachments[SEALED] = seal(pack_settings(settings, WatchSettings.__struct_fields__), key)
    content = _CameraContent(set_by, source, settings.alert_on, tuple(settings.destination_keys()))
    return RecordDraft(node, settings.name, CAMERA, content, attachments)


def pack_destinations(settings: WatchSettings) -> bytes:
    return pack_settings(settings, _DESTINATION_KEYS)


def pack_settings(settings: WatchSettings, keys: Iterable[str]) -> bytes:
    """With the files that they name. Defaults are left out, so that an older release knows every key in use."""
    defaults = {each.name: each.default for each in msgspec.structs.fields(WatchSettings)}
    table: dict[str, Any] = {"source": "hidden"}
    table |= {key: value for key in keys if (value := getattr(settings, key)) != defaults[key]}
    files = {}
    for key in table.keys() & _FILE_KEYS:
        try:
            files[key] = base64.b64encode(_read_file(key, table[key])).decode()
        except (EdgenodeError, OSError):
            # Its path stays, and whoever uses the settings reports it.
            table[key] = str(table[key])
        else:
            del table[key]
    return json.dumps({"format": _FORMAT, "settings": table, "files": files}, sort_keys=True).encode()


def packed_source(packed: bytes) -> object:
    table = parse_versioned(packed, "The camera's record", _FORMAT, SettingsError).get("settings")
    return table.get("source") if isinstance(table, dict) else None


def unpack_settings(packed: bytes, folder: Path) -> WatchSettings:
    """Their files are written to `folder`."""
    document = parse_versioned(packed, "The camera's record", _FORMAT, SettingsError)
    try:
        table = dict(document["settings"])
        files = {
            key: base64.b64decode(document["files"][key]) for key in _FILE_KEYS if key in document["files"]
        }
    except (KeyError, TypeError, ValueError):
        raise SettingsError("The camera's record is damaged: add it again, with --replace.") from None
    for key, content in files.items():
        table[key] = write_if_changed(folder / key, content)
    return build(WatchSettings, table)


def _read_file(key: str, path: Path) -> bytes:
    if key == "mask":
        return Mask(path).as_png()
    with path.open("rb") as file:
        return file.read(limits.SETTINGS_MAX_BYTES)
