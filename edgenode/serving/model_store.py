"""A node's model files, named by digest, and one small file that says which is in use.

A model is whole on disk before that file names it, so a crash at any point leaves a node that can start.
"""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from edgenode.errors import ModelError
from edgenode.files import parse_versioned, write_atomically
from edgenode.serving.model import Model, read_model_file

FORMAT = 1
_DIGEST = "[0-9a-f]{64}"
# What the store writes, drafts included. Any other file in its folder is the owner's.
_OWN_FILE = re.compile(rf"{_DIGEST}\.onnx|\.({_DIGEST}\.onnx|index\.json)\..+\.draft")


@dataclass(frozen=True)
class Slots:
    """Which of the stored models is in use, which came before it and which is staged, by SHA-256 in hex."""

    current: str | None = None
    previous: str | None = None
    staged: str | None = None


class ModelStore:
    """A node's `models/` folder: it stages a model, puts it in use, and keeps the one before for a rollback."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "models"
        self._index = self._folder / "index.json"
        self.slots = Slots()
        if self._index.exists():
            document = parse_versioned(self._index.read_bytes(), str(self._index), FORMAT, ModelError)
            digests = [document.get(slot) for slot in ("current", "previous", "staged")]
            if not all(each is None or re.fullmatch(_DIGEST, str(each)) for each in digests):
                raise ModelError(f"{self._index} is damaged: it names something that is not a digest.")
            self.slots = Slots(*digests)

    def path(self, digest: str) -> Path:
        return self._folder / f"{digest}.onnx"

    def read(self, digest: str) -> bytes:
        content = read_model_file(self.path(digest))
        if hashlib.sha256(content).hexdigest() != digest:
            raise ModelError(
                f"{self.path(digest)} is damaged: send the model again with `edgenode model push`."
            )
        return content

    def load(self, digest: str, threads: int | None = None) -> Model:
        return Model(self.read(digest), str(self.path(digest)), threads)

    def stage(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path(digest), content)
        self._record(Slots(self.slots.current, self.slots.previous, digest))
        return digest

    def activate(self, digest: str) -> None:
        """Put the staged model in use, and keep the one that it replaces."""
        slots = self.slots
        previous = slots.previous if digest == slots.current else slots.current
        self._record(Slots(digest, previous, None if digest == slots.staged else slots.staged))

    def _record(self, slots: Slots) -> None:
        write_atomically(self._index, json.dumps({"format": FORMAT, **asdict(slots)}).encode())
        self.slots = slots
        kept = {self.path(digest) for digest in asdict(slots).values() if digest}
        for path in set(self._folder.iterdir()) - kept:
            if _OWN_FILE.fullmatch(path.name):
                path.unlink(missing_ok=True)
