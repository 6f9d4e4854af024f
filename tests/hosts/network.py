"""Hosts on a LAN of their own: one namespace holds a bridge, and each host is a namespace plugged into it.

Nothing here has a route to the machine's network, so multicast and faults stay inside.
"""

import contextlib
import ctypes
import itertools
import os
import secrets
import shutil
import subprocess
from dataclasses import dataclass


def unavailable():
    """Why the rig cannot run here, or None."""
    if os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("nft")):
        return "hosts in network namespaces need root, ip and nft"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "this machine does not allow new namespaces"
    return None


@dataclass
class Host:
    """A network namespace with one interface, on the bridge."""

    namespace: str
    # The bridge's end of its cable.
    port: str
    ip: str = ""

    def command(self, *arguments):
        """`ip netns exec` becomes the command, so the pid is the command's own."""
        return ["ip", "netns", "exec", self.namespace, *map(str, arguments)]

    @contextlib.contextmanager
    def entered(self):
        """Sockets that this thread makes within the `with` are this host's."""
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self.namespace}") as other:
            assert setns(other.fileno(), 0) == 0
            try:
                yield
            finally:
                assert setns(own.fileno(), 0) == 0


class Network:
    """The bridge and its hosts, which last for a `with`."""

    def __init__(self):
        self._prefix = f"edgenode-{secrets.token_hex(3)}"
        self._numbers = itertools.count(1)
        self._namespaces = []

    def __enter__(self):
        self._switch = Host(self._new_namespace("switch"), "")
        _ip(self._switch.namespace, "link add lan type bridge mcast_snooping 0", "link set lan up")
        return self

    def __exit__(self, *_):
        for namespace in self._namespaces:
            subprocess.run(["ip", "netns", "delete", namespace], check=False)

    def add_host(self):
        number = next(self._numbers)
        host = Host(self._new_namespace(number), f"port{number}")
        _ip(
            self._switch.namespace,
            f"link add {host.port} type veth peer name eth0 netns {host.namespace}",
            f"link set {host.port} master lan up",
        )
        _ip(host.namespace, "link set lo up", "link set eth0 up")
        self.move(host)
        return host

    def move(self, host):
        """Give the host an address that nobody has had, as DHCP might."""
        number = next(self._numbers)
        old = [f"address delete {host.ip}/16 dev eth0"] if host.ip else []
        host.ip = f"10.77.{number // 250}.{number % 250 + 1}"
        _ip(host.namespace, *old, f"address add {host.ip}/16 dev eth0")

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
        table = f"bridge fault{next(self._numbers)}"
        rules = "".join(f"{match} counter drop\n" for match in matches)
        self._nft(f"table {table} {{\nchain forward {{\ntype filter hook forward priority 0\n{rules}}}\n}}")

        def dropped():
            words = self._nft(f"list table {table}").split()
            return sum(int(count) for word, count in itertools.pairwise(words) if word == "packets")

        try:
            yield dropped
        finally:
            self._nft(f"delete table {table}")

    def _nft(self, script):
        return _run(self._switch.command("nft", "-f", "-"), script)

    def _new_namespace(self, suffix):
        name = f"{self._prefix}-{suffix}"
        _run(["ip", "netns", "add", name])
        self._namespaces.append(name)
        return name


def _ports(hosts):
    return "{ " + ", ".join(f'"{host.port}"' for host in hosts) + " }"


def _ip(namespace, *commands):
    _run(["ip", "-netns", namespace, "-batch", "-"], "\n".join(commands))


def _run(command, script=""):
    done = subprocess.run(command, input=script + "\n", capture_output=True, text=True)
    assert done.returncode == 0, f"{command} {script}: {done.stderr}"
    return done.stdout
