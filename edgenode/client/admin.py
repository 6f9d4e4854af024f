"""Changing a running cluster. These calls need the admin's keys."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from edgenode import limits
from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.errors import EdgenodeError
from edgenode.membership import ADMIN
from edgenode.serving.model import read_model_file
from edgenode.wire import admin_pb2 as wire

if TYPE_CHECKING:
    from typing_extensions import Self

# Called with the step's name, how much of it is done, and its size.
Progress = Callable[[str, int, int], None]

_CHUNK_BYTES = limits.MIB
# A dead node is noticed by keepalive long before this; it only has to outlast a large model on a slow link.
_TRANSFER_TIMEOUT_S = 3600.0
_LOAD_TIMEOUT_S = 600.0


class Admin:
    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        self.session = Session(directory, roles=(ADMIN,))

    def push_models(self, models: Mapping[str, Path], progress: Progress | None = None) -> dict[str, str]:
        """Give each named node its model, and return the digests.

        All are staged and self-tested before any is put in use, so a bad model changes nothing.
        """
        digests = self._stage_models(models, progress, new_classes=False)
        self._activate(rpc.ACTIVATE_MODEL, digests)
        return {node: digest.sha256.hex() for node, digest in digests.items()}

    def roll_back(self, node: str) -> str:
        """Put the node's previous model back in use, and return its digest."""
        self.session.node_names(node)
        return str(
            self.session.call(rpc.ROLL_BACK_MODEL, node, wire.RollBack(), _LOAD_TIMEOUT_S).sha256.hex()
        )

    def install_calibration(self, content: bytes) -> None:
        """Unless every node can take it, the old one stays in force everywhere."""
        file = wire.CalibrationFile(content=content)
        nodes = self.session.node_names()
        staged = {
            node: self.session.call(rpc.STAGE_CALIBRATION, node, file, _LOAD_TIMEOUT_S) for node in nodes
        }
        self._activate(rpc.ACTIVATE_CALIBRATION, staged)

    def close(self) -> None:
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stage_models(
        self, models: Mapping[str, Path], progress: Progress | None, new_classes: bool
    ) -> dict[str, wire.Digest]:
        for node in models:
            self.session.node_names(node)
        digests = {}
        for node, path in models.items():
            chunks = _chunks(read_model_file(path), new_classes, f"Sending {path.name} to {node}", progress)
            try:
                digests[node] = self.session.call(rpc.STAGE_MODEL, node, chunks, _TRANSFER_TIMEOUT_S)
            except EdgenodeError as error:
                raise type(error)(f"{error} No node has changed its model.") from None
        return digests

    def _activate(self, method: rpc.Rpc, staged: Mapping[str, wire.Digest]) -> None:
        done: list[str] = []
        for node, digest in staged.items():
            try:
                self.session.call(method, node, digest, _LOAD_TIMEOUT_S)
            except EdgenodeError as error:
                so_far = f"Only {', '.join(done)} changed" if done else "No other node changed"
                raise type(error)(f"{error} {so_far}: run the command again to finish.") from None
            done.append(node)


def _chunks(
    content: bytes, new_classes: bool, step: str, progress: Progress | None
) -> Iterator[wire.ModelChunk]:
    yield wire.ModelChunk(size=len(content), sha256=hashlib.sha256(content).digest(), new_classes=new_classes)
    for start in range(0, len(content), _CHUNK_BYTES):
        yield wire.ModelChunk(content=content[start : start + _CHUNK_BYTES])
        if progress:
            progress(step, min(start + _CHUNK_BYTES, len(content)), len(content))
