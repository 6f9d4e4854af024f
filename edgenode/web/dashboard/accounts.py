"""Which account is at the other end of a loopback connection. Every account on a machine can dial 127.0.0.1."""

import os
import socket
import sys
from pathlib import Path

_ESTABLISHED = "01"


def is_trusted(connection: socket.socket) -> bool:
    """Root, this process's user and the user who started it with sudo can all read its keys anyway."""
    return _peer_uid(connection) in ("0", str(os.geteuid()), os.environ.get("SUDO_UID", "0"))


def _peer_uid(connection: socket.socket) -> str | None:
    """A socket that has been closed shows as root's, so only an open one counts."""
    theirs, ours = _as_listed(connection.getpeername()), _as_listed(connection.getsockname())
    # An IPv6 socket can dial an IPv4 address, and is then listed with a prefix.
    for table, prefix in (("tcp", ""), ("tcp6", "0" * 16 + _as_word(b"\0\0\xff\xff"))):
        path = Path("/proc/net", table)
        for line in path.read_text().splitlines() if path.exists() else ():
            fields = line.split()
            if fields[1:4] == [prefix + theirs, prefix + ours, _ESTABLISHED]:
                return fields[7]
    return None


def _as_listed(address: tuple[str, int]) -> str:
    return f"{_as_word(socket.inet_aton(address[0]))}:{address[1]:04X}"


def _as_word(raw: bytes) -> str:
    return f"{int.from_bytes(raw, sys.byteorder):08X}"
