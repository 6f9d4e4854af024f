"""TOML files that people write, read into typed tables by msgspec. Every mistake is named with its key."""

import difflib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from edgenode import limits
from edgenode.cluster import addresses
from edgenode.errors import SettingsError, UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_WORDING: dict[type[inspect.Type], str] = {
    inspect.StrType: "text in quotes",
    inspect.CustomType: "a path in quotes",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.BoolType: "true or false",
    inspect.VarTupleType: "a list",
    inspect.DictType: "a table of text in quotes",
    inspect.StructType: "a table",
}
_NUMBERS = {inspect.IntType: (int,), inspect.FloatType: (int, float)}


class SettingsTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table of a settings file. `build` checks its types and ranges.

    A check across keys goes in `__post_init__`, and raises a SettingsError that starts with a key.
    """


TableT = TypeVar("TableT", bound=SettingsTable)


def between(least: float, most: float) -> msgspec.Meta:
    return msgspec.Meta(ge=least, le=most)


def checked_address(key: str, text: str, default_port: int | None = None) -> str:
    try:
        return addresses.normalized(text, default_port)
    except UsageError as error:
        raise SettingsError(f"{key}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # A pipe has no size, and may have no end.
        with path.open("rb") as file:
            content = file.read(limits.SETTINGS_MAX_BYTES + 1)
        limits.check_bytes(len(content), limits.SETTINGS_MAX_BYTES, str(path), SettingsError)
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as cause:
        raise SettingsError(f"{path} cannot be read: {cause.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    except (ValueError, RecursionError) as cause:
        raise SettingsError(f"{path} is not valid TOML: {cause}.") from None


def build(kind: type[TableT], table: Mapping[str, Any], file: Path | None = None) -> TableT:
    """`file` is where `table` came from, if it was a file. Paths count from its folder."""

    def read_path(_: type, text: Any) -> Path:
        if not isinstance(text, str | Path) or "\0" in str(text):
            raise TypeError
        return (file.parent if file else Path()) / os.path.expanduser(text)

    try:
        return msgspec.convert(table, kind, dec_hook=read_path)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SettingsError(f"{file or ''}: {_explain(error, kind, table)}".removeprefix(": ")) from None


def _explain(error: Exception, root: type, value: Any) -> str:
    """msgspec's own message speaks of Python's types, and may quote a password."""
    kind: Any = inspect.type_info(root)
    key = place[1] if (place := re.search(r" - at `\$\.([\w.\[\]]+)`$", str(error))) else ""
    for step in re.findall(r"\w+", key):
        if isinstance(kind, inspect.VarTupleType):
            kind, value = kind.item_type, value[int(step)]
        elif step in (fields := _fields(kind)) and step in value:
            kind, value = fields[step].type, value[step]
        if isinstance(kind, inspect.UnionType):
            kind = kind.types[0]
    key = key.removesuffix("[...]")
    prefix, fields = f"{key}." if key else "", _fields(kind)
    if isinstance(error.__cause__, SettingsError):
        return f"{prefix}{error.__cause__}"
    if fields and isinstance(value, Mapping):
        for name in value.keys() - fields.keys():
            close = difflib.get_close_matches(name.lower(), fields, n=1)
            hint = (
                f"Did you mean {prefix}{close[0]}?" if close else f"The keys there are {', '.join(fields)}."
            )
            return f"there is no key {prefix}{name}. {hint}"
        for name in fields.keys() - value.keys():
            if fields[name].required:
                return f"the key {prefix}{name} is missing."
    wanted = _WORDING.get(type(kind)) or f"one of {', '.join(kind.values)}"
    if isinstance(kind, inspect.VarTupleType) and _fields(kind.item_type):
        wanted = f"written as [[{key}]]"
    if type(value) in _NUMBERS.get(type(kind), ()):
        wanted = f"from {kind.ge:,.10g} to {kind.le:,.10g}"
    return f"{key or 'the file'} is {wanted}, not {_shown(value)}."


def _fields(kind: inspect.Type) -> dict[str, inspect.Field]:
    return {field.name: field for field in kind.fields} if isinstance(kind, inspect.StructType) else {}


def _shown(value: Any) -> str:
    """A URL may hold a password, and so may whatever holds a URL."""
    if isinstance(value, Mapping | list):
        return "a list" if isinstance(value, list) else "a table"
    return "a URL" if "://" in str(value) else f"{value!r:.80}"
