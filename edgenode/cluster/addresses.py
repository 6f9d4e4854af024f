"""HOST:PORT text, as people type it and as gRPC wants it."""

import ipaddress
import re
import socket

from edgenode.errors import UsageError

DEFAULT_PORT = 7410
EVERY_INTERFACE = "[::]"
_ADDRESS = re.compile(
    r"(?!\d+$)(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}|\[[0-9A-Fa-f:.]+(%[\w.-]+)?\])(:(?P<port>\d{1,5}))?"
)


def normalized(text: str, default_port: int | None = DEFAULT_PORT) -> str:
    """As HOST:PORT. Without a default port, `text` must name one."""
    match = _ADDRESS.fullmatch(text.strip())
    if not match or not 0 < (port := int(match["port"] or default_port or 0)) < 65536:
        forms = "HOST or HOST:PORT" if default_port else "HOST:PORT"
        raise UsageError(f"{text!r} is not an address: write {forms}, with an IPv6 host in [brackets].")
    return join(match["host"].strip("[]"), port)


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port) if port.isdigit() else 0


def _ip(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(split(address)[0])
    except ValueError:
        return None


def is_name(address: str) -> bool:
    return _ip(address) is None


def is_loopback(address: str) -> bool:
    ip = _ip(address)
    return ip.is_loopback if ip else split(address)[0] == "localhost"


def is_every_interface(address: str) -> bool:
    ip = _ip(address)
    return ip is not None and ip.is_unspecified


def from_this_machine(listen: str) -> str:
    """Where a caller on the same machine finds a server that listens on `listen`."""
    return f"127.0.0.1:{split(listen)[1]}" if is_every_interface(listen) else listen


def is_free(listen: str) -> bool:
    host, port = split(listen)
    host = "" if is_every_interface(listen) else host
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return False
    return True


def is_listening(address: str) -> bool:
    try:
        socket.create_connection(split(address), timeout=1).close()
    except OSError:
        return False
    return True
