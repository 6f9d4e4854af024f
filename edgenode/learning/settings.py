"""The [learner] table of node.toml."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from edgenode.errors import SettingsError

DEFAULT_COORDINATOR = "127.0.0.1:7461"


@dataclass(frozen=True)
class LearnerSettings:
    # Labelled images. An edge needs none of its own.
    data: Path | None = None
    coordinator: str = DEFAULT_COORDINATOR
    # Who may be sent this device's images. By default, nobody.
    share_images_with: tuple[Literal["edge", "coordinator"], ...] = ()
    # The nodes that serve this device in AEL and in REL. No other edge is ever sent its images.
    access_edge: str | None = None
    regional_edge: str | None = None
    # Makes this node an edge: it takes devices' images on this port, at the node's own address.
    edge_port: int | None = None
    # Architectures of the owner's own, by name: Python files that define build(classes, size).
    modules: dict[str, Path] = field(default_factory=dict)
    # By default all cores but one, and a low priority, so that inference goes on.
    threads: int | None = None
    niceness: int = 10

    def __post_init__(self) -> None:
        check_address("coordinator", self.coordinator)
        check_range("edge_port", self.edge_port, 1, 65_535)
        check_range("threads", self.threads, 1, 256)
        check_range("niceness", self.niceness, 0, 19)
        if self.data is None and self.edge_port is None:
            raise SettingsError("data is missing: name a folder of labelled images, or give an edge_port.")
        if "edge" in self.share_images_with and not (self.access_edge or self.regional_edge):
            raise SettingsError("share_images_with allows an edge: name it as access_edge or regional_edge.")


def check_range(key: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise SettingsError(f"{key} is from {low:,.10g} to {high:,.10g}, not {value}.")


def check_address(key: str, address: str) -> None:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", address)
    if not match or not 0 < int(match[1]) <= 65_535:
        raise SettingsError(f'{key} is a host and a port, such as "{DEFAULT_COORDINATOR}", not {address!r}.')
