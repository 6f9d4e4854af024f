"""Where each device is, and when: the mobility model of section II-B."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from coordinator.study.scenario import Mobility
from coordinator.study.trace_file import Connection, read_connections
from edgenode.errors import SettingsError


@dataclass(frozen=True)
class Stay:
    """One device's time in one cell. If the next one starts as it ends, that is a handover."""

    cell: int
    start_s: float
    end_s: float


class Trace:
    def __init__(
        self, connections: Sequence[Connection], handover_gap_s: float = 0, rows_skipped: int = 0
    ) -> None:
        self.rows_skipped = rows_skipped
        cells = {place: index for index, place in enumerate(sorted({each.cell for each in connections}))}
        origin = min(each.start_s for each in connections)
        self._stays: dict[str, list[Stay]] = defaultdict(list)
        for each in sorted(connections, key=lambda each: (each.start_s, each.end_s, each.cell)):
            stays, stay = (
                self._stays[each.user],
                Stay(cells[each.cell], each.start_s - origin, each.end_s - origin),
            )
            if stays and stay.start_s <= stays[-1].end_s + handover_gap_s:
                # Where two rows overlap, the later one's cell serves until both have ended.
                stay = replace(stay, end_s=max(stay.end_s, stays[-1].end_s))
                stays[-1] = replace(stays[-1], end_s=stay.start_s)
            stays.append(stay)
        self._starts = {device: [stay.start_s for stay in stays] for device, stays in self._stays.items()}
        by_cell = defaultdict(list)
        for stays in self._stays.values():
            for stay in stays:
                by_cell[stay.cell].append((stay.start_s, stay.end_s))
        # For each cell, and under None for all: the sorted starts and the sorted ends of its stays.
        self._times: dict[int | None, NDArray[np.float64]] = {
            cell: np.sort(np.array(times, float).T) for cell, times in by_cell.items()
        }
        self._times[None] = np.sort(np.concatenate(list(self._times.values()), axis=1))
        self.devices, self.cells = len(self._stays), len(cells)
        self.length_s = float(self._times[None][1, -1])

    def stay(self, device: str, at_s: float) -> Stay | None:
        """None if the device is offline."""
        index = bisect_right(self._starts[device], at_s) - 1
        return self._stays[device][index] if index >= 0 and at_s < self._stays[device][index].end_s else None

    def online(self, at_s: float) -> list[str]:
        return [device for device in self._stays if self.stay(device, at_s)]

    def crowd(self, cell: int | None, at_s: float) -> int:
        """How many are online in the cell, or with None anywhere."""
        started, ended = (np.searchsorted(times, at_s, side="right") for times in self._times[cell])
        return int(started - ended)


def trace_of(mobility: Mobility) -> Trace:
    if mobility.trace is None:
        places = ((str(device), (device % mobility.cells, 0)) for device in range(mobility.devices))
        return Trace([Connection(device, place, 0, math.inf) for device, place in places])
    connections, skipped = read_connections(mobility.trace, mobility.day_first)
    trace = Trace(connections, mobility.handover_gap_s, skipped)
    if max(mobility.start_hours) * 3600 >= trace.length_s:
        raise SettingsError(
            f"mobility.start_hours holds {max(mobility.start_hours):g}, and the trace is "
            f"{trace.length_s / 3600:.3g} hours long: give an earlier hour."
        )
    return trace
