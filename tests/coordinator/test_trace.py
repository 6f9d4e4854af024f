import datetime

import numpy as np
import pytest

from coordinator.study.scenario import MobilitySettings, NetworkSettings
from coordinator.study.simulation import Radio
from coordinator.study.trace import Trace, trace_of
from coordinator.study.trace_file import TraceRow, read_trace_rows
from edgenode.errors import DataError

HEADER = "start time,end time,latitude,longitude,user id\n"
PLAIN = (
    f"{HEADER}2014-06-13 23:59:00,2014-06-14 00:01:30,31.25,121.5,7\n"
    "2014-06-14 13:00:00,2014-06-14 13:05:00,31.5,121.5,8\n"
)
EXPECTED = [("7", (31.25, 121.5), 0, 150), ("8", (31.5, 121.5), 46_860, 47_160)]


def read(path, **keywords):
    connections, _ = read_trace_rows(path, **keywords)
    origin = connections[0].start_s
    return [(each.user, each.cell, each.start_s - origin, each.end_s - origin) for each in connections]


def written(tmp_path, text):
    (tmp_path / "trace.csv").write_text(text, encoding="utf-8")
    return tmp_path / "trace.csv"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeffTaxis,,,,\r\n\r\n" + PLAIN.replace("\n", "\r\n") + ",,,,\r\n",
        PLAIN.replace(",", ";")
        .replace(".", ",")
        .replace("2014-06-13", "13.06.2014")
        .replace("2014-06-14", "14.06.2014"),
        f"{HEADER}6/13/14 11:59 PM,6/14/14 12:01:30 AM,31.25,121.5,7\n6/14/14 1:00 PM,6/14/14 1:05 PM,31.5,121.5,8.0\n",
        f"{HEADER}41803.9993056,41804.0010417,31.25,121.5,7\n2014-06-14T21:00+08:00,2014-06-14T13:05Z,31.5,121.5,8\n",
        "month,User_ID,Start Time,End Time,location(latitude/longitude)\n"
        "201406,7,2014/6/13 23:59,2014/6/14 0:01:30,31.25/121.5\n"
        "201406,9,2014/6/14 9:00,2014/6/14 9:30,\n"
        "201406,8,2014/6/14 13:00,2014/6/14 13:05,31.5/121.5\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(written(tmp_path, text)) == EXPECTED


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    sheet = book.create_sheet("trace")
    sheet.append(HEADER.strip().split(","))
    for line in PLAIN.splitlines()[1:]:
        cells = line.split(",")
        sheet.append([*map(datetime.datetime.fromisoformat, cells[:2]), *map(float, cells[2:])])
    book.save(tmp_path / "trace.xlsx")
    assert read(tmp_path / "trace.xlsx") == EXPECTED
    (tmp_path / "trace.xlsx").write_text(PLAIN)
    with pytest.raises(DataError, match="cannot be read as a workbook"):
        read(tmp_path / "trace.xlsx")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("noon,2014-06-14 13:05:00,31.5,121.5,8", "start time 'noon'"),
        ("2014-06-14 13:05:00,2014-06-14 13:00:00,31.5,121.5,8", "ends before it starts"),
        ("2014-06-14 13:00:00,2014-06-14 13:05:00,131.5,121.5,8", "latitude '131.5'"),
        ("2014-06-14 13:00:00,2014-06-14 13:05:00,31.5,121.5", "no user id"),
        ("2014-06-14 13:00:00,2014-06-14 13:05:00,31,5,121,5,8", "more cells than the header"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(DataError, match=f"Row 4 of .*{message}"):
        read(written(tmp_path, PLAIN + row))


def test_a_date_that_reads_two_ways_is_not_guessed(tmp_path):
    path = written(tmp_path, f"{HEADER}01/02/2014 23:00,02/02/2014 01:00,31.5,121.5,8\n")
    with pytest.raises(DataError, match=r"Row 2 .* set mobility\.day_first"):
        read(path)
    assert read(path, day_first=True)[0][3] == 7200


def test_the_taxi_trace(shared_data):
    trace = trace_of(MobilitySettings(shared_data / "data/mobility.csv"))
    assert (trace.devices, trace.cells) == (87, 1738)
    assert trace.count_online(None, 8 * 3600) == len(trace.online(8 * 3600)) > 0


# "mover" is alone for 2 s, then shares a cell with "sitter" until it goes offline at 10 s.
STREET = Trace(
    [
        TraceRow("mover", (0, 0), 0, 2),
        TraceRow("mover", (1, 1), 2, 10),
        TraceRow("sitter", (1, 1), 0, 99),
    ]
)


def radio(**links):
    return Radio(NetworkSettings(**{"cell_up": 4, "spread": 0} | links), STREET, np.random.default_rng(0))


def test_a_handover_changes_the_rate_and_a_dropout_is_charged_in_full():
    handed_over = radio().transfer("mover", 0, 12e6, up=True)
    assert (handed_over.seconds, handed_over.cell, handed_over.handovers) == (2 + 4 / 2, 1, 1)
    dropped = radio().transfer("mover", 8, 12e6, up=True)
    assert (dropped.seconds, dropped.cell) == (6, None)
    assert radio().transfer("mover", 10, 1, up=True) is None


def test_equation_1():
    noisy = radio(spread=0.2)
    rates = [noisy.rate(1, 5, up=True) for _ in range(3000)]
    assert (np.mean(rates), np.std(rates)) == pytest.approx((2e6, 0.4e6), rel=0.04)
    assert radio(cell_up=0.1).rate(1, 5, up=True) == 0.24e6
    assert radio(shared_by="network").rate(0, 1, up=False) == pytest.approx(7.73e6 / 2)
