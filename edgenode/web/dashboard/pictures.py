"""Cameras' frames and alerts' pictures, at the sizes that the page shows."""

import io

from edgenode import limits
from edgenode.errors import UnavailableError
from edgenode.fleet.cameras import CameraFrame
from edgenode.fleet.fleet import Fleet
from edgenode.images.decode import decode
from edgenode.web.dashboard.threads import Refreshed

_THUMBNAIL_QUALITY = 80


class CameraFeed:
    """One camera's newest frame. However many tabs ask, it crosses the link once, and at a bounded rate."""

    def __init__(self, fleet: Fleet, node: str, name: str) -> None:
        self._fleet, self._node, self._name = fleet, node, name
        # Shorter than the page's own period, so that a single tab never comes too early.
        self._frame = Refreshed(self._fetch, 0.8 * limits.DASHBOARD_FRAME_EVERY_S)

    def newest(self) -> CameraFrame | None:
        self._frame.refresh()
        self._frame.wait(limits.DASHBOARD_FRAME_WAIT_S)
        if self._frame.error:
            raise UnavailableError(self._frame.error)
        return self._frame.value

    def _fetch(self) -> CameraFrame | None:
        known: CameraFrame | None = self._frame.value
        side, after = limits.DASHBOARD_FRAME_SIDE_PIXELS, known.number if known else 0
        return self._fleet.frame(self._name, node=self._node, side=side, after=after) or known


def thumbnail(jpeg: bytes, side: int) -> bytes:
    picture, file = decode(jpeg, side), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(file, "JPEG", quality=_THUMBNAIL_QUALITY, comment=b"")
    return file.getvalue()
