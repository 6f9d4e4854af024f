"""Making other people's text fit in a message."""

from collections.abc import Callable, Sequence


def listed(names: Sequence[str], most: int = 5, show: Callable[[str], str] = repr) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(map(show, names[:most])) + (f" and {len(names) - most:,} more" if names[most:] else "")


def one_line(cause: Exception) -> str:
    """Another library's message, cut to fit in one of ours."""
    return " ".join(str(cause).split())[:300] or type(cause).__name__


def printable(text: str) -> str:
    """With control characters spelled out, so that a label or a file name cannot steer a terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
