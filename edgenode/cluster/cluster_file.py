"""`cluster.json`, a cluster's public file."""

from __future__ import annotations

import base64
import json
import operator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from edgenode.errors import ClusterError
from edgenode.files import parse_versioned, write_atomically
from edgenode.membership import EpochEnd, Membership

FORMAT = 1


def read_document(path: Path) -> dict[str, Any]:
    try:
        return parse_versioned(path.read_bytes(), str(path), FORMAT, ClusterError)
    except OSError as cause:
        raise ClusterError(f"{path} cannot be read: {cause.strerror}.") from None


@dataclass(frozen=True)
class ClusterFile:
    """Every membership list so far, each checked against the one before, and where the nodes were last seen."""

    epochs: tuple[Membership, ...]
    addresses: dict[str, str]
    # Written back under the rest, so that keys that a later release added stay.
    as_read: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def membership(self) -> Membership:
        return self.epochs[-1]

    def advanced(self, *learned: Membership) -> ClusterFile:
        """This file with the next epochs added. Of an epoch that it has, it takes only where the one before ended."""
        epochs = list(self.epochs)
        for each in learned:
            if each.epoch >= len(epochs):
                epochs.append(epochs[-1].successor(each.signed))
            if each.previous_end and each == epochs[each.epoch]:
                epochs[each.epoch] = each
        return replace(self, epochs=tuple(epochs))

    @property
    def ends(self) -> dict[int, EpochEnd]:
        """Where each epoch ended, as far as is known. A file of the first release has none until it is next used."""
        return {each.epoch - 1: each.previous_end for each in self.epochs if each.previous_end}

    @classmethod
    def read(cls, path: Path) -> ClusterFile:
        document = read_document(path)
        if "charter" in document:
            raise ClusterError(
                f"{path} lists no node yet: once one runs, `edgenode status` there fills it in."
            )
        try:
            first, *later = (base64.b64decode(signed, validate=True) for signed in document["epochs"])
            epochs = [Membership.first(first)]
            ends = {
                each["epoch"]: EpochEnd(operator.index(each["height"]), bytes.fromhex(each["block"]))
                for each in document.get("ends", ())
            }
            for signed in later:
                epochs.append(replace(epochs[-1].successor(signed), previous_end=ends.get(epochs[-1].epoch)))
            known = {name: str(address) for name, address in document["addresses"].items()}
            return cls(tuple(epochs), known, document)
        except (AttributeError, KeyError, TypeError, ValueError, ClusterError) as cause:
            raise ClusterError(f"{path} is damaged ({cause}): copy it again from another member.") from None

    def write(self, path: Path) -> None:
        removed = {
            node.name for epoch in self.epochs for node in epoch.nodes
        } - self.membership.by_name.keys()
        document = self.as_read | {
            "format": FORMAT,
            "addresses": {name: address for name, address in self.addresses.items() if name not in removed},
            "epochs": [base64.b64encode(epoch.signed).decode() for epoch in self.epochs],
            "ends": [
                {"epoch": epoch, "height": end.height, "block": end.block_digest.hex()}
                for epoch, end in self.ends.items()
            ],
        }
        write_atomically(path, json.dumps(document, indent=2).encode() + b"\n")


@dataclass(frozen=True)
class PendingCluster:
    """What the admin's cluster.json holds, under "charter", from `init` until the first node is found."""

    cluster_id: Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{2})*\Z")]
    name: str
    # The node that was invited to found the cluster.
    founder: str | None = None
    addresses: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> PendingCluster | None:
        """None once the cluster is known to be founded."""
        document = read_document(path) if path.exists() else {}
        if "charter" not in document:
            return None
        try:
            return msgspec.convert(document["charter"], cls)
        except msgspec.ValidationError:
            raise ClusterError(
                f"{path} is damaged: restore it, or run `edgenode init` in an empty folder."
            ) from None

    def write(self, path: Path) -> None:
        write_atomically(
            path, json.dumps({"format": FORMAT, "charter": asdict(self)}, indent=2).encode() + b"\n"
        )
