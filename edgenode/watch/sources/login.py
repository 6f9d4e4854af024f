"""The logins that a camera offers in its WWW-Authenticate headers (RFC 9110, section 11.6.1)."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.request import parse_http_list


class Challenge(NamedTuple):
    """One way to log in. Its scheme and the names of its parameters are in lower case."""

    scheme: str
    parameters: dict[str, str]

    @property
    def algorithm(self) -> str:
        return self.parameters.get("algorithm", "MD5").upper()


def challenges(headers: Iterable[str]) -> list[Challenge]:
    """One header may hold several, with the same commas between them as between their parameters."""
    found: list[Challenge] = []
    for item in (item for header in headers for item in parse_http_list(header)):
        if start := re.fullmatch(r"([\w-]+)(?:\s+([^=\s].*))?", item):
            found.append(Challenge(start[1].lower(), {}))
            item = start[2] or ""
        name, equals, value = item.partition("=")
        if found and equals:
            found[-1].parameters[name.strip().lower()] = value.strip().removeprefix('"').removesuffix('"')
    return found
