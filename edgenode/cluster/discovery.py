"""Finding nodes on the local network by mDNS. An announcement is a hint and grants no trust.

It holds only digests and a port, so a bystander learns neither the cluster's name nor the node's.
"""

import asyncio
import contextlib
import hashlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import ifaddr
from zeroconf import IPVersion, ServiceBrowser, ServiceInfo, ServiceStateChange, Zeroconf

from edgenode.cluster import addresses

_SERVICE = "_edgenode._tcp.local."
_RECHECK_S = 3.0
_LOOK_S = 2.5
_ADDRESSES_MAX = 4

# Called, in any thread, with a node's tag and one address of it.
OnFound = Callable[[str, str], None]

_log = logging.getLogger(__name__)
# It warns with a traceback whenever an address goes away, which on Wi-Fi is routine.
logging.getLogger("zeroconf").setLevel(logging.ERROR)


def tag(cluster_id: bytes, name: str = "") -> str:
    """Stands for a node, or with no name for the whole cluster."""
    return hashlib.sha256(b"edgenode/v1/mdns\0" + cluster_id + name.encode()).hexdigest()[:12]


def lan_hosts() -> list[str]:
    ips = (each.ip for adapter in ifaddr.get_adapters() for each in adapter.ips)
    return sorted(ip for ip in ips if isinstance(ip, str) and not ip.startswith("127."))


def look(cluster_id: bytes) -> dict[str, list[str]]:
    """The addresses announced for each node's tag, within a few seconds."""
    found: dict[str, list[str]] = {}
    first = threading.Event()

    def note(node: str, address: str) -> None:
        if address not in found.setdefault(node, []):
            found[node].append(address)
        first.set()

    if hosts := lan_hosts():
        with contextlib.suppress(OSError), contextlib.closing(_browse(cluster_id, hosts, note)):
            if first.wait(_LOOK_S):
                time.sleep(_LOOK_S / 5)
    return found


async def keep_announcing(cluster_id: bytes, name: str, listen: str, on_found: OnFound) -> None:
    """Announce this node and listen for its peers until cancelled, afresh whenever the machine's addresses change."""
    host, port = addresses.split(listen)

    def current_hosts() -> list[str]:
        return [each for each in lan_hosts() if addresses.is_every_interface(listen) or each == host]

    while True:
        hosts, zeroconf = current_hosts(), None
        try:
            if hosts:
                zeroconf = await asyncio.to_thread(_browse, cluster_id, hosts, on_found)
                label = f"{tag(cluster_id)}-{tag(cluster_id, name)}"
                service = ServiceInfo(
                    _SERVICE,
                    f"{label}.{_SERVICE}",
                    port,
                    parsed_addresses=hosts,
                    server=f"edgenode-{label}.local.",
                )
                # The name is this node's alone, so a cached copy of it is no conflict.
                await asyncio.to_thread(zeroconf.register_service, service, cooperating_responders=True)
        except Exception as error:  # mDNS is only a help, whatever goes wrong with it.
            _log.warning("mDNS does not work here: %r", error)
        try:
            while current_hosts() == hosts:
                await asyncio.sleep(_RECHECK_S)
        finally:
            if zeroconf:
                await asyncio.to_thread(zeroconf.close)


def _browse(cluster_id: bytes, hosts: list[str], on_found: OnFound) -> Zeroconf:
    prefix = f"{tag(cluster_id)}-"

    def changed(zeroconf: Zeroconf, name: str, state_change: ServiceStateChange, **_: Any) -> None:
        if name.startswith(prefix) and state_change is not ServiceStateChange.Removed:
            service = zeroconf.get_service_info(_SERVICE, name, timeout=1000)
            for host in service.parsed_addresses(IPVersion.V4Only)[:_ADDRESSES_MAX] if service else ():
                on_found(name.removeprefix(prefix).partition(".")[0], f"{host}:{service and service.port}")

    zeroconf = Zeroconf(interfaces=hosts)
    zeroconf.browsers[changed] = ServiceBrowser(zeroconf, _SERVICE, handlers=[changed])  # type: ignore[index]
    return zeroconf
