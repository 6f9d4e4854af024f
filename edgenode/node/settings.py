"""A node's settings: `node.toml` in its folder, under overrides from the environment."""

import os
from dataclasses import dataclass
from typing import Any, Literal

from edgenode.cluster.folder import Folder
from edgenode.errors import SettingsError
from edgenode.learning.settings import LearnerSettings
from edgenode.toml_settings import build, read_toml
from edgenode.watch.settings import WatchSettings

FILE_NAME = "node.toml"
_OVERRIDES = {"listen": str, "threads": int, "metrics": str, "log_format": str, "drill": str}


@dataclass(frozen=True)
class NodeSettings:
    # By default, the node's own address in cluster.json.
    listen: str | None = None
    # For a large model. By default, every core.
    threads: int | None = None
    # Where to serve Prometheus metrics, over plain HTTP. By default, nowhere.
    metrics: str | None = None
    log_format: Literal["text", "json"] = "text"
    learner: LearnerSettings | None = None
    watch: tuple[WatchSettings, ...] = ()
    # Misbehaviour on purpose, to rehearse a hijacked device. No RPC can switch it on.
    drill: Literal["off", "lie"] = "off"

    def __post_init__(self) -> None:
        if self.threads is not None and not 1 <= self.threads <= 256:
            raise SettingsError(f"threads is from 1 to 256, not {self.threads}.")


def read_settings(folder: Folder) -> NodeSettings:
    path = folder.path / FILE_NAME
    table: dict[str, Any] = read_toml(path) if path.exists() else {}
    for key, kind in _OVERRIDES.items():
        variable = f"EDGENODE_{key.upper()}"
        if text := os.environ.get(variable):
            try:
                table[key] = kind(text)
            except ValueError:
                raise SettingsError(f"{variable} is a whole number, not {text!r}.") from None
    return build(NodeSettings, table, path)
