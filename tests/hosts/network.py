"""Hosts on a LAN of their own: one namespace holds a bridge, and each host is a namespace plugged into it.

A host may be behind a NAT router, which is then what is plugged in, and its link may be made slow.
Nothing here has a route to the machine's network, so multicast and faults stay inside.
"""

import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from tests.hosts import modem
from tests.hosts.namespace import Namespace, run
from tests.hosts.nat import PRIVATE_ADDRESSES, NatRouter

# The bridge's own address. It discards what is sent to a private address, as the internet does.
_GATEWAY = "10.77.255.254"
_COUNTERS = """
table inet traffic {
    chain sent { type filter hook postrouting priority 200; oifname "eth0" counter; }
    chain received { type filter hook prerouting priority -300; iifname "eth0" counter; }
}
"""


def unavailable():
    """Why the rig cannot run here, or None."""
    if os.geteuid() != 0 or not (
        shutil.which("ip") and shutil.which("nft") and Path("/dev/net/tun").exists()
    ):
        return "hosts in network namespaces need root, ip, nft and /dev/net/tun"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "this machine does not allow new namespaces"
    return None


def congestion_control():
    """A Pi has cubic. Where a namespace may not use that, reno is the nearest: it too slows down at each loss."""
    allowed = Path("/proc/sys/net/ipv4/tcp_allowed_congestion_control").read_text().split()
    return "cubic" if "cubic" in allowed else "reno"


class WireBytes(NamedTuple):
    """A host's traffic as its carrier would bill it: whole IP packets, with those sent again."""

    sent: int
    received: int

    def since(self, earlier):
        return WireBytes(self.sent - earlier.sent, self.received - earlier.received)


@dataclass
class Host(Namespace):
    """A network namespace with one interface, on the bridge or on its own router."""

    # The bridge's end of its cable.
    port: str
    router: NatRouter | None = None
    ip: str = ""
    # What other hosts see.
    public_ip: str = ""

    @property
    def edge(self):
        """The namespace at the other end of the cable."""
        return self.router or self

    @property
    def slow_port(self):
        """What takes the place of `port` on the bridge while the link is slow."""
        return f"slow-{self.port}"

    def wire_bytes(self):
        return WireBytes(*map(int, re.findall(r"bytes (\d+)", self.edge.nft("list table inet traffic"))))


class Network:
    """The bridge and its hosts, which last for a `with`."""

    def __init__(self):
        self._prefix = f"edgenode-{secrets.token_hex(3)}"
        self._numbers = itertools.count(1)
        self._namespaces = []

    def __enter__(self):
        self._switch = Namespace(self._new_namespace("switch"))
        self._switch.configure(
            "link add lan address 02:00:00:00:00:01 type bridge mcast_snooping 0",
            f"address add {_GATEWAY}/16 dev lan",
            "link set lan up",
            f"route add blackhole {PRIVATE_ADDRESSES}",
        )
        return self

    def __exit__(self, *_):
        for namespace in self._namespaces:
            subprocess.run(["ip", "netns", "delete", namespace], check=False)

    def add_host(self, behind_nat=False):
        number = next(self._numbers)
        host = Host(self._new_namespace(number), f"port{number}")
        if behind_nat:
            host.router = NatRouter(self._new_namespace(f"{number}-router"))
            host.ip = host.router.connect(host, len(self._namespaces))
        self._switch.configure(
            f"link add {host.port} type veth peer name eth0 netns {host.edge.name}",
            f"link set {host.port} master lan up",
        )
        # Without segmentation offload, what is counted, queued or lost is one packet of a real wire.
        host.configure("link set lo up", "link set eth0 gso_max_segs 1")
        host.sysctl("net.ipv4.tcp_congestion_control", congestion_control())
        host.edge.configure("link set eth0 up")
        host.edge.nft(_COUNTERS)
        self.move(host)
        return host

    def move(self, host):
        """Give the host, or its router, an address that nobody has had, as DHCP might."""
        number = next(self._numbers)
        old = [f"address delete {host.public_ip}/16 dev eth0"] if host.public_ip else []
        host.public_ip = f"10.77.{number // 250}.{number % 250 + 1}"
        host.edge.configure(*old, f"address add {host.public_ip}/16 dev eth0")
        if not host.router:
            host.ip = host.public_ip
            host.configure(f"route replace {PRIVATE_ADDRESSES} via {_GATEWAY}")

    @contextlib.contextmanager
    def slowed(self, hosts, quality):
        """Within the `with`, each of `hosts` has a link of this quality to every other host, slow or not.

        Gives a function that changes the quality.
        """
        pairs = (f"{host.port}={host.slow_port}" for host in hosts)
        command = self._switch.command(sys.executable, "-I", modem.__file__, *pairs)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as carrier:

            def change(quality):
                print(json.dumps(asdict(quality)), file=carrier.stdin, flush=True)
                assert carrier.stdout.readline(), "the slow links' process died"

            change(quality)
            for host in hosts:
                self._switch.configure(
                    f"link set {host.port} nomaster", f"link set {host.slow_port} master lan up"
                )
            try:
                yield change
            finally:
                carrier.stdin.close()
                carrier.wait()
                self._switch.configure(*(f"link set {host.port} master lan" for host in hosts))
        assert carrier.returncode == 0, "the slow links' process died"

    def cut(self, these, those, one_way=False):
        """Within the `with`, nothing from `these` reaches `those`, nor the reverse unless `one_way`.

        ARP passes, as it does through a firewall, so the hosts get silence and no error.
        """
        directions = [(these, those)] if one_way else [(these, those), (those, these)]
        return self._dropping(
            *(f"iifname {_ports(a)} oifname {_ports(b)} ether type != arp" for a, b in directions)
        )

    def losing(self, hosts, percent):
        """Within the `with`, this share of the packets to and from `hosts` is lost."""
        chance = f"ether type != arp numgen random mod 100 < {percent}"
        return self._dropping(*(f"{side} {_ports(hosts)} {chance}" for side in ("iifname", "oifname")))

    def without_multicast(self):
        """As on a VPN or a guest Wi-Fi."""
        return self._dropping("udp dport 5353")

    @contextlib.contextmanager
    def _dropping(self, *matches):
        """Gives a function that says how many packets have been dropped."""
        table, nft = f"bridge fault{next(self._numbers)}", self._switch.nft
        rules = "".join(f"{match} counter drop\n" for match in matches)
        nft(f"table {table} {{\nchain forward {{\ntype filter hook forward priority 0\n{rules}}}\n}}")

        def dropped():
            return sum(map(int, re.findall(r"packets (\d+)", nft(f"list table {table}"))))

        try:
            yield dropped
        finally:
            nft(f"delete table {table}")

    def _new_namespace(self, suffix):
        name = f"{self._prefix}-{suffix}"
        run(["ip", "netns", "add", name])
        self._namespaces.append(name)
        return name


def _ports(hosts):
    return "{ " + ", ".join(f'"{host.port}", "{host.slow_port}"' for host in hosts) + " }"
