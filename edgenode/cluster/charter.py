"""What `cluster.json` holds between `init` and the first contact with a node."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from edgenode.cluster.cluster_file import FORMAT, read_document
from edgenode.errors import ClusterError
from edgenode.files import write_atomically


@dataclass(frozen=True)
class Charter:
    # In hexadecimal.
    cluster_id: str
    name: str
    # The node that was invited to found the cluster.
    founder: str | None = None
    addresses: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Charter | None:
        """None once the cluster is known to be founded."""
        document = read_document(path) if path.exists() else {}
        if "charter" not in document:
            return None
        try:
            charter = cls(**document["charter"])
            return replace(
                charter,
                cluster_id=bytes.fromhex(charter.cluster_id).hex(),
                addresses={name: str(address) for name, address in charter.addresses.items()},
            )
        except (AttributeError, TypeError, ValueError):
            raise ClusterError(
                f"{path} is damaged: restore it, or run `edgenode init` in an empty folder."
            ) from None

    def write(self, path: Path) -> None:
        write_atomically(
            path, json.dumps({"format": FORMAT, "charter": asdict(self)}, indent=2).encode() + b"\n"
        )
