"""The rig's NAT, slow links and memory caps are what the other tests take them for."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from tests.hosts import memory_cap
from tests.hosts.modem import LinkQuality
from tests.hosts.network import Network

_SILENCE_S, _HANG_S = 0.3, 60


@pytest.fixture
def lan(namespaces):
    with Network() as network:
        yield network


@pytest.fixture
def sockets():
    with ExitStack() as stack:
        yield stack


def connect(sockets, caller, server, address=None, timeout_s=_HANG_S):
    """The two ends of a TCP connection."""
    with server.entered():
        listener = sockets.enter_context(socket.create_server(("", 0)))
    with caller.entered():
        near = socket.create_connection((address or server.ip, listener.getsockname()[1]), timeout_s)
    far = sockets.enter_context(listener.accept()[0])
    far.settimeout(timeout_s)
    return sockets.enter_context(near), far


def carry(sender, receiver, size=1):
    sender.sendall(bytes(size))
    while size:
        size -= len(receiver.recv(size))


def assert_silent(sender, receiver):
    receiver.settimeout(_SILENCE_S)
    with pytest.raises(TimeoutError):
        carry(sender, receiver)


def test_nat_passes_only_connections_from_inside_and_can_forget_them(lan, sockets):
    public, inside, other = lan.add_host(), lan.add_host(behind_nat=True), lan.add_host(behind_nat=True)
    near, far = connect(sockets, inside, public)
    carry(far, near)
    assert far.getpeername()[0] == inside.public_ip != inside.ip
    for caller in (public, other):
        for address in (inside.ip, inside.public_ip):
            with pytest.raises(TimeoutError):
                connect(sockets, caller, inside, address, _SILENCE_S)

    assert inside.router.forget() > 0
    assert_silent(near, far)
    assert_silent(far, near)
    carry(*connect(sockets, inside, public))


def test_a_slow_link_is_no_faster_than_stated_and_its_packets_are_counted(lan, sockets):
    slow, fast = lan.add_host(behind_nat=True), lan.add_host()
    near, far = connect(sockets, slow, fast)
    with lan.slowed([slow], LinkQuality(kbit_s=800, round_trip_s=0.2)) as change:
        before, started = slow.wire_bytes(), time.monotonic()
        carry(near, far, 14_000)
        carry(far, near)
        # A busy machine can only add to this.
        assert time.monotonic() - started > 0.14 + 0.2
        assert slow.wire_bytes().since(before).sent >= 14_000 + 10 * 40
        with lan.cut([slow], [fast]):
            assert_silent(near, far)
        change(LinkQuality(round_trip_s=0, loss_percent=100))
        assert_silent(far, near)
    carry(*connect(sockets, slow, fast))


def test_a_memory_cap_kills_what_passes_it(namespaces):
    if reason := memory_cap.unavailable():
        pytest.skip(reason)
    with memory_cap.MemoryCap(60_000_000) as cap:
        for megabytes, kills in ((30, 0), (90, 1)):
            subprocess.run(cap.command(sys.executable, "-c", f"b'x' * {megabytes}_000_000"))
            assert cap.oom_kills == kills
            assert 30_000_000 < cap.peak_bytes < 61_000_000
