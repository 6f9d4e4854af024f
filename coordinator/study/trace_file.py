"""A table in the Shanghai Telecom trace's columns, as CSV or xlsx, the way a script or a spreadsheet saves it."""

import datetime
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from edgenode import limits
from edgenode.errors import DataError, MissingExtraError
from edgenode.images.tables import DELIMITERS, CsvRow, csv_rows, read_text

_HEADERS = {
    "start": ("starttime", "start"),
    "end": ("endtime", "end"),
    "user": ("userid", "user"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "lng"),
    # The original files hold both coordinates in one column, around a slash.
    "location": ("location", "locationlatitudelongitude"),
}
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
_MOMENT = re.compile(
    r"(?:(?P<date>.+?),?[ T]+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" *(?P<half>[AP]M)? *(?:Z|UTC|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?",
    re.IGNORECASE,
)
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_ORDERED_DATES = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}
_DAY_S = 86_400
# A spreadsheet counts days from the end of 1899. These are the years 1954 to 2119.
_SERIAL_DAYS, _SERIAL_EPOCH = (20_000, 80_000), datetime.date(1899, 12, 30).toordinal()


@dataclass(frozen=True)
class TraceRow:
    """One row of a trace: a device's time in the cell at this latitude and longitude."""

    user: str
    cell: tuple[float, float]
    start_s: float
    end_s: float


class _BadCellError(Exception):
    """Says what is wrong with a row, in words that follow its number."""


def read_trace_rows(path: Path, day_first: bool | None = None) -> tuple[list[TraceRow], int]:
    """The rows, and the number of those left out for having no location, as some of the original's do."""
    if not path.is_file():
        raise DataError(f"The trace {path} is not a file: correct mobility.trace.")
    limits.check_bytes(path.stat().st_size, limits.TRACE_MAX_BYTES, f"The trace {path}", DataError)
    rows = _sheet_rows(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _csv_rows(path)
    header = _find_header(rows)
    if header is None:
        raise DataError(
            f"{path} has no row of headers: it needs start time, end time, latitude, longitude, user id."
        )
    body = list(islice((row for row in rows if any(row[1]) and row[1] != header), limits.TRACE_MAX_ROWS + 1))
    if len(body) > limits.TRACE_MAX_ROWS:
        raise DataError(
            f"{path} is past the limit of {limits.TRACE_MAX_ROWS:,} rows: keep only the days needed."
        )
    columns = _columns(header)
    day_first = _date_order(path, body, columns) if day_first is None else day_first
    parsed = []
    for number, cells in body:
        try:
            if any(cells[len(header) :]):
                raise _BadCellError("has more cells than the header: quote any that holds the separator")
            named = {key: cells[column] if column < len(cells) else "" for key, column in columns.items()}
            parsed.append(_trace_row(named, day_first))
        except _BadCellError as error:
            raise DataError(f"Row {number} of {path} {error}.") from None
    located = [each for each in parsed if each]
    if not located:
        raise DataError(f"{path} holds no connection that has a location.")
    return located, len(parsed) - len(located)


def _csv_rows(path: Path) -> Iterator[CsvRow]:
    text = read_text(path)
    fitting = (each for each in DELIMITERS if _find_header(csv_rows(path, text, each)))
    return csv_rows(path, text, next(fitting, ","))


def _sheet_rows(path: Path) -> Iterator[CsvRow]:
    """Of the first sheet that has the headers."""
    if not find_spec("openpyxl"):
        raise MissingExtraError("train", "Reading an .xlsx trace")
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # type: ignore[attr-defined,unused-ignore]

            def rows(values: Callable[..., Iterator[Sequence[object]]] = sheet.iter_rows) -> Iterator[CsvRow]:
                for number, cells in enumerate(values(values_only=True), 1):
                    yield number, ["" if cell is None else str(cell).strip() for cell in cells]

            if _find_header(rows()):
                yield from rows()
                break
        book.close()
    except Exception as cause:  # A damaged workbook raises zipfile's, the XML parser's or openpyxl's errors.
        raise DataError(f"{path} cannot be read as a workbook ({cause}): save it again, or as CSV.") from None


def _columns(cells: list[str]) -> dict[str, int]:
    names = [re.sub(r"[\W_]+", "", cell.lower()) for cell in cells]
    return {
        key: names.index(name) for key, known in _HEADERS.items() for name in known[::-1] if name in names
    }


def _find_header(rows: Iterator[CsvRow]) -> list[str] | None:
    for _, cells in islice(rows, limits.TRACE_HEADER_MAX_ROW):
        found = _columns(cells).keys()
        if found >= {"start", "end", "user"} and ("location" in found or found >= {"latitude", "longitude"}):
            return cells
    return None


def _date_order(path: Path, body: list[CsvRow], columns: dict[str, int]) -> bool:
    """Whether the day comes before the month: from the first date that can be read only one way."""
    doubtful: dict[str, int] = {}
    for number, cells in body:
        for text in (cells[columns[key]] for key in ("start", "end") if columns[key] < len(cells)):
            match = _MOMENT.fullmatch(text)
            date = match["date"] if match else text
            day_first, month_first = _day(date, True), _day(date, False)
            if (day_first is None) != (month_first is None):
                return month_first is None
            if day_first is not None:
                doubtful.setdefault(date, number)
    # Only the time between rows matters, so the order does not if both give the same.
    if len({(_day(date, True) or 0) - (_day(date, False) or 0) for date in doubtful}) > 1:
        date = next(date for date in doubtful if _day(date, True) != _day(date, False))
        raise DataError(
            f"Row {doubtful[date]} of {path} has the date {date!r}, which can be read two ways: "
            "set mobility.day_first to true or false."
        )
    return False


def _trace_row(cells: dict[str, str], day_first: bool) -> TraceRow | None:
    start_s, end_s = (_seconds(cells[key], key, day_first) for key in ("start", "end"))
    if end_s < start_s:
        raise _BadCellError("ends before it starts: correct it, or remove it")
    if cells["user"].lower() in _MISSING:
        raise _BadCellError("has no user id: add one, or remove the row")
    if "latitude" in cells and "longitude" in cells:
        latitude, longitude = cells["latitude"], cells["longitude"]
    else:
        latitude, _, longitude = cells["location"].partition("/")
    if {latitude.lower(), longitude.lower()} <= _MISSING:
        return None
    cell = (_degrees(latitude, "latitude", 90), _degrees(longitude, "longitude", 180))
    return TraceRow(cells["user"].removesuffix(".0"), cell, start_s, end_s)


def _number(text: str) -> float:
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _degrees(text: str, name: str, limit: int) -> float:
    if not abs(_number(text)) <= limit:
        raise _BadCellError(f"has the {name} {text!r:.60}: give degrees from -{limit} to {limit}")
    return round(_number(text), 6)


def _seconds(text: str, name: str, day_first: bool) -> float:
    match = _MOMENT.fullmatch(" ".join(text.split()))
    if match is None and _SERIAL_DAYS[0] <= _number(text) <= _SERIAL_DAYS[1]:
        return round((_SERIAL_EPOCH + _number(text)) * _DAY_S)
    if match and (day := _day(match["date"], day_first)) is not None:
        hour, minute, second = int(match["hour"]), int(match["minute"]), _number(match["second"] or "0")
        if hour < (13 if match["half"] else 24) and minute < 60 and second < 61:
            if match["half"]:
                hour = hour % 12 + (12 if match["half"].upper() == "PM" else 0)
            zone_minutes = 60 * int(match["zone_hour"] or 0) + int(match["zone_minute"] or 0)
            minute += zone_minutes if match["sign"] == "-" else -zone_minutes
            return day * _DAY_S + hour * 3600 + minute * 60 + second
    raise _BadCellError(f"has the {name} time {text!r:.60}: write it as 2014-06-01 18:30:00")


@cache
def _day(text: str, day_first: bool) -> int | None:
    words = " ".join(re.split(r"[\s,./-]+", text.strip(" .")))
    for form in (*_PLAIN_DATES, *_ORDERED_DATES[day_first]):
        try:
            return datetime.datetime.strptime(words, form).toordinal()
        except ValueError:
            continue
    return None
