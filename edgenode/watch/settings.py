"""One [[watch]] table of node.toml."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WatchSettings:
    source: str
