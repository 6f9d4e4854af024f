"""TOML files that people write, read into frozen dataclasses. Every mistake is named with its key."""

import dataclasses
import difflib
import os
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from edgenode import limits
from edgenode.errors import SettingsError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Settings = TypeVar("Settings")

_KINDS = {
    str: "text in quotes",
    Path: "a path in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # A pipe has no size, and may have no end.
        with path.open("rb") as file:
            content = file.read(limits.SETTINGS_MAX_BYTES + 1)
        if len(content) > limits.SETTINGS_MAX_BYTES:
            raise SettingsError(f"{path} is past the limit of {limits.SETTINGS_MAX_BYTES // limits.KIB} KiB.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as cause:
        raise SettingsError(f"{path} cannot be read: {cause.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    except (ValueError, RecursionError) as cause:
        raise SettingsError(f"{path} is not valid TOML: {cause}.") from None


def build(kind: type[Settings], table: Mapping[str, Any], path: Path) -> Settings:
    """Paths in `table` count from the folder of `path`, the file that it came from.

    A dataclass checks its ranges in `__post_init__`, by raising a SettingsError that starts with the key.
    """
    try:
        settings: Settings = _convert(kind, table, "", path.parent)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    return settings


def _convert(kind: Any, value: Any, key: str, folder: Path) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return _convert(arguments[0], value, key, folder)
    if dataclasses.is_dataclass(kind):
        return _convert_table(kind, _expect(value, Mapping, key, "a table"), key, folder)
    if origin is Literal:
        if value not in arguments:
            raise SettingsError(f"{key} is one of {', '.join(map(str, arguments))}, not {_shown(value)}.")
        return value
    if origin is tuple:
        items = enumerate(_expect(value, list, key, "a list"))
        return tuple(_convert(arguments[0], item, f"{key}[{index}]", folder) for index, item in items)
    if origin is dict:
        entries = _expect(value, Mapping, key, "a table").items()
        return {name: _convert(arguments[1], item, f"{key}.{name}", folder) for name, item in entries}
    accepted = {Path: (str,), float: (int, float)}.get(kind, (kind,))
    if (
        type(value) not in accepted
        or (kind in (int, float) and not abs(value) <= sys.float_info.max)
        or (kind is Path and "\0" in value)
    ):
        raise SettingsError(f"{key} is {_KINDS[kind]}, not {_shown(value)}.")
    return folder / os.path.expanduser(value) if kind is Path else kind(value)


def _convert_table(kind: Any, table: Mapping[str, Any], key: str, folder: Path) -> Any:
    prefix = f"{key}." if key else ""
    hints = get_type_hints(kind)
    for name in table:
        if name not in hints:
            close = difflib.get_close_matches(name.lower(), hints, n=1)
            hint = f"Did you mean {prefix}{close[0]}?" if close else f"The keys there are {', '.join(hints)}."
            raise SettingsError(f"there is no key {prefix}{name}. {hint}")
    for field in dataclasses.fields(kind):
        if field.name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise SettingsError(f"the key {prefix}{field.name} is missing.")
    values = {name: _convert(hints[name], value, prefix + name, folder) for name, value in table.items()}
    try:
        return kind(**values)
    except SettingsError as error:
        raise SettingsError(f"{prefix}{error}") from None


def _expect(value: Any, kind: type, key: str, wording: str) -> Any:
    if not isinstance(value, kind):
        raise SettingsError(f"{key} is {wording}, not {_shown(value)}.")
    return value


def _shown(value: Any) -> str:
    """A URL may hold a password, and so may whatever holds a URL."""
    if isinstance(value, Mapping | list):
        return "a list" if isinstance(value, list) else "a table"
    return "a URL" if "://" in str(value) else f"{value!r:.80}"
