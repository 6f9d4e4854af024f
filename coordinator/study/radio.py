"""A transfer between a device and its base station: equation 1, through handovers and dropouts."""

from dataclasses import dataclass

import numpy as np

from coordinator.study.scenario import NetworkSettings
from coordinator.study.trace import Trace


@dataclass(frozen=True)
class RadioTransfer:
    seconds: float
    # The cell in which it ended, or None if the device went offline first.
    cell: int | None
    handovers: int


class Radio:
    def __init__(self, links: NetworkSettings, trace: Trace, random: np.random.Generator) -> None:
        self._links, self._trace, self._random = links, trace, random

    def rate(self, cell: int, at_s: float, up: bool) -> float:
        """Equation 1, in bytes a second."""
        links = self._links
        whole, least = (links.cell_up, links.min_up) if up else (links.cell_down, links.min_down)
        mean = whole / self._trace.count_online(cell if links.shared_by == "cell" else None, at_s)
        return 1e6 * max(float(self._random.normal(mean, links.spread * mean)), least)

    def transfer(self, device: str, start_s: float, size_bytes: float, up: bool) -> RadioTransfer | None:
        """None if the device is offline at the start. The rate is drawn anew in each cell.

        One that breaks off is charged in full, as if it had almost finished (section II-C).
        """
        now_s, left, handovers = start_s, size_bytes, 0
        visit = self._trace.visit(device, now_s)
        while visit:
            rate = self.rate(visit.cell, now_s, up)
            end_s = now_s + left / rate
            if end_s <= visit.end_s:
                return RadioTransfer(end_s - start_s, visit.cell, handovers)
            following = self._trace.visit(device, visit.end_s)
            if following is None:
                return RadioTransfer(end_s - start_s, None, handovers)
            left -= (visit.end_s - now_s) * rate
            now_s, handovers = visit.end_s, handovers + (following.cell != visit.cell)
            visit = following
        return None
