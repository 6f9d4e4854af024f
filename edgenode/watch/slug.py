"""Names that have to fit an MQTT topic or a file name."""

import hashlib
import re

_SLUG_MAX_CHARACTERS = 48


def slug(name: str) -> str:
    """Letters, digits, "_" and "-", which is all that Home Assistant's ids allow. Distinct names stay distinct."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:_SLUG_MAX_CHARACTERS]
    if plain == name:
        return name
    return f"{plain}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}".lstrip("-")
