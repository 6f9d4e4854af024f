"""Label lists: one class name a line, or JSON."""

import csv
import json
import re
from pathlib import Path

from edgenode.errors import DataError
from edgenode.images.dataset import class_name
from edgenode.images.tables import read_text

_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;]\s*|\.?\s+)(\S.*)")


def read_labels(path: Path) -> tuple[str, ...]:
    """The class names in the order of the model's outputs."""
    text = read_text(path)
    names = _from_json(path, text) if path.suffix.lower() == ".json" else _from_lines(text)
    if not names:
        raise DataError(f"{path} is empty: write one class name on each line.")
    return tuple(map(class_name, names))


def _from_lines(text: str) -> list[str]:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1:
        return next(csv.reader(lines, skipinitialspace=True))
    numbered = {int(match[1]): match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
    # Lines that count from 0 are numbered. Those that count from 1 may be names, such as "1 euro", "2 euro".
    if sorted(numbered) == list(range(len(lines))):
        lines = [numbered[index] for index in range(len(lines))]
    return [_unquoted(line) for line in lines]


def _unquoted(name: str) -> str:
    """A spreadsheet quotes a name that has a comma in it."""
    return name[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")+"', name) else name


def _from_json(path: Path, text: str) -> list[str]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise DataError(f"{path} is not valid JSON: {cause}.") from None
    if isinstance(document, dict):
        document = document.get("id2label", document)
    if isinstance(document, dict):
        document = [document.get(str(index)) for index in range(len(document))]
    if not isinstance(document, list) or not all(isinstance(name, str) for name in document):
        raise DataError(f'{path} must be a list of names, or an object such as {{"0": "cat", "1": "dog"}}.')
    return document
