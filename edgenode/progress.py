"""How long work tells its caller where it is."""

from collections.abc import Callable

# Called with the step's name, the amount done and the total.
Progress = Callable[[str, int, int], None]


def silent(step: str, done: int, total: int) -> None:
    """The `Progress` of a caller who does not care."""
