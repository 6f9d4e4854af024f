"""Bounds on the images that a node holds for its callers."""

from __future__ import annotations

from edgenode import limits
from edgenode.errors import OverloadedError


class Quota:
    """The node's own, or, given a parent, one stream's share of it."""

    def __init__(self, parent: Quota | None = None) -> None:
        self._parent = parent
        self._max_images = limits.CALLER_QUEUE_MAX_IMAGES if parent else limits.NODE_QUEUE_MAX_IMAGES
        self._max_bytes = limits.CALLER_QUEUE_MAX_BYTES if parent else limits.NODE_QUEUE_MAX_BYTES
        self.images = 0
        self._bytes = 0

    def take(self, images: int, size: int) -> None:
        if self.images + images > self._max_images or self._bytes + size > self._max_bytes:
            raise OverloadedError(
                f"The node's queue {'for one caller ' if self._parent else ''}is full, at {self._max_images:,} "
                f"images or {self._max_bytes // limits.MIB} MiB: send fewer at a time."
            )
        if self._parent:
            self._parent.take(images, size)
        self.images += images
        self._bytes += size

    def release(self, images: int, size: int) -> None:
        if self._parent:
            self._parent.release(images, size)
        self.images -= images
        self._bytes -= size
