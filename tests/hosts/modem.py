"""`python modem.py PORT=TAP...`: carries packets between hosts' cables and the bridge, slowly.

It does the work of netem, which some kernels lack. Each line of input is a `LinkQuality` in JSON, which it answers
with a line once it holds. It ends with its input.
"""

import contextlib
import fcntl
import heapq
import itertools
import json
import os
import random
import select
import socket
import struct
import sys
import time
from dataclasses import dataclass

# From linux/if_tun.h, if_packet.h and if_ether.h.
_TUNSETIFF, _TAP_WITH_VNET_HEADER = 0x400454CA, 0x5002
_SOL_PACKET, _PACKET_VNET_HDR, _PACKET_IGNORE_OUTGOING, _ETH_P_ALL = 263, 15, 23, 3
# A frame follows a 10-byte virtio header, which passes on that its checksum is yet to be filled in.
_SOURCE, _TYPE, _HEADER_BYTES = slice(16, 22), slice(22, 24), 24
_ARP = b"\x08\x06"


@dataclass(frozen=True)
class LinkQuality:
    """A slow host's link. The rate is of IP bytes on its uplink; the downlink has no limit."""

    kbit_s: float = 128
    round_trip_s: float = 0.6
    loss_percent: float = 0
    # A packet that would wait longer than this for the uplink is dropped.
    queue_s: float = 4


class Modem:
    """One host's cable, the TAP device that takes its place on the bridge, and its uplink's queue."""

    def __init__(self, port, tap):
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
        self._socket.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
        self._socket.bind((port, _ETH_P_ALL))
        self.cable, self.tap = self._socket.fileno(), os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self.tap, _TUNSETIFF, struct.pack("16sH22x", tap.encode(), _TAP_WITH_VNET_HEADER))
        self._free_at = 0.0

    def enqueue(self, frame, quality):
        """When its last bit leaves, or None if the queue is full."""
        now = time.monotonic()
        if self._free_at - now > quality.queue_s:
            return None
        self._free_at = max(self._free_at, now) + 8 * (len(frame) - _HEADER_BYTES) / (1000 * quality.kbit_s)
        return self._free_at


class Carrier:
    """Delays a packet, and may lose it, once on its way: at its sender's modem, or else at its receiver's."""

    def __init__(self, modems):
        self._modems = {end: modem for modem in modems for end in (modem.cable, modem.tap)}
        self._quality = LinkQuality()
        self._slow_senders = set()
        self._in_flight, self._order = [], itertools.count()

    def run(self):
        while True:
            wait_s = max(0, self._in_flight[0][0] - time.monotonic()) if self._in_flight else None
            for end in select.select([sys.stdin, *self._modems], [], [], wait_s)[0]:
                if end is not sys.stdin:
                    self._take(end)
                elif line := sys.stdin.readline():
                    self._quality = LinkQuality(**json.loads(line))
                    print(flush=True)
                else:
                    return
            while self._in_flight and self._in_flight[0][0] <= time.monotonic():
                _write(*heapq.heappop(self._in_flight)[2:])

    def _take(self, end):
        modem, frame = self._modems[end], os.read(end, 2**16)
        is_upward = end == modem.cable
        far_end = modem.tap if is_upward else modem.cable
        if is_upward:
            self._slow_senders.add(frame[_SOURCE])
        # A mobile link has no ARP, which would add a round trip.
        if frame[_TYPE] == _ARP or (not is_upward and frame[_SOURCE] in self._slow_senders):
            _write(far_end, frame)
            return
        sent_at = modem.enqueue(frame, self._quality) if is_upward else time.monotonic()
        if sent_at and 100 * random.random() >= self._quality.loss_percent:
            due = sent_at + self._quality.round_trip_s / 2
            heapq.heappush(self._in_flight, (due, next(self._order), far_end, frame))


def _write(end, frame):
    # The device may not be up yet.
    with contextlib.suppress(OSError):
        os.write(end, frame)


if __name__ == "__main__":
    # Waiting for a busy processor would add to the delay.
    with contextlib.suppress(PermissionError):
        os.nice(-10)
    Carrier([Modem(*pair.split("=")) for pair in sys.argv[1:]]).run()
