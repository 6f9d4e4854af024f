"""The [learner] table of node.toml."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LearnerSettings:
    data: Path | None = None
