"""The outcome of one check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One row of the doctor's report. A warning leaves the node working, a problem does not, and both have a remedy."""

    subject: str
    verdict: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str | None = None


def ok(subject: str, detail: str) -> Finding:
    return Finding(subject, "ok", detail)


def warning(subject: str, detail: str, remedy: str) -> Finding:
    return Finding(subject, "warning", detail, remedy)


def problem(subject: str, detail: str, remedy: str) -> Finding:
    return Finding(subject, "problem", detail, remedy)
