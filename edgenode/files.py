"""Stored files: written whole or not at all, and marked with a format version."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from edgenode.errors import EdgenodeError


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `path` so that a crash or a power cut leaves either the old content or the new."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".draft")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o600 if private else 0o644)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def parse_versioned(text: str | bytes, name: str, version: int, error: type[EdgenodeError]) -> dict[str, Any]:
    """Read a JSON object whose "format" must be `version`. `name` is what messages call it."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise error(f"{name} is damaged: {cause}.") from None
    found = document.get("format") if isinstance(document, dict) else None
    if isinstance(found, int) and found > version:
        raise error(f"{name} has format {found}, and this release reads up to {version}: upgrade edgenode.")
    if found != version:
        raise error(f"{name} is damaged: it has no known format version.")
    return dict(document)
