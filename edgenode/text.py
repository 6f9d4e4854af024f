"""Making other people's text fit in a message, a file name or an MQTT topic."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence

_SLUG_MAX_CHARACTERS = 48


def listed(names: Sequence[str], most: int = 5, show: Callable[[str], str] = repr) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(map(show, names[:most])) + (f" and {len(names) - most:,} more" if names[most:] else "")


def one_line(cause: Exception) -> str:
    """Another library's message, cut to fit in one of ours."""
    return " ".join(str(cause).split())[:300] or type(cause).__name__


def printable(text: str) -> str:
    """With control characters spelled out, so that a label or a file name cannot steer a terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def name_order(name: str) -> tuple[list[str | int], str]:
    """A sort key in which numbers count by their value, so that 2.jpg precedes 10.jpg."""
    parts = re.split("([0-9]+)", os.path.splitext(name)[0].casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def slug(name: str) -> str:
    """Letters, digits, "_" and "-", which is all that Home Assistant's ids allow. Distinct names stay distinct."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:_SLUG_MAX_CHARACTERS]
    if plain == name:
        return name
    return f"{plain}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}".lstrip("-")
