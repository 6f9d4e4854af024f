"""The SDK's way to the cameras and alerts of a cluster."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from edgenode.fleet.cameras import FleetCameras
from edgenode.fleet.events import FleetEvents
from edgenode.fleet.mirror import FleetMirror

if TYPE_CHECKING:
    from typing_extensions import Self


class Fleet(FleetCameras, FleetEvents):
    """The cameras and alerts of the cluster whose folder is `directory`. Calls block, and threads may share it."""

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        self._mirror = FleetMirror(directory)
        self.name, self.is_admin = self._mirror.session.name, self._mirror.is_admin

    @property
    def unreachable(self) -> dict[str, str]:
        """The nodes that the last call could not read, and why. What only they know is missing from its result."""
        return self._mirror.unreachable

    def require_node(self) -> None:
        """Raises if the last call reached no node, and so gave only what this folder had learnt before."""
        self._mirror.require_node()

    def close(self) -> None:
        self._mirror.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
