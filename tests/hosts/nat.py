"""A router that does NAT as a mobile carrier does: it passes only connections that were opened from inside."""

import socket
import struct

from tests.hosts.namespace import Namespace, run

PRIVATE_ADDRESSES = "192.168.0.0/16"
# Carriers drop an idle connection's mapping after minutes, where Linux would keep it for five days.
MAPPING_IDLE_MAX_S = 300
# Nothing is refused aloud, not even a connection whose mapping has gone: its two ends get only silence.
_RULES = """
table inet nat {
    chain input { type filter hook input priority 0; policy drop; }
    chain forward {
        type filter hook forward priority 0; policy drop
        ct state established,related accept
        iifname "inside" ct state new accept
    }
    chain postrouting { type nat hook postrouting priority 100; oifname "eth0" masquerade random; }
}
"""
# From linux/netlink.h and linux/netfilter/nfnetlink_conntrack.h.
_NETLINK_NETFILTER, _CONNTRACK_DELETE, _REQUEST_WITH_ACK = 12, 0x102, 5


class NatRouter(Namespace):
    """Has `eth0` on the outside and one host on the inside. It routes no multicast."""

    def connect(self, host, number):
        """Gives the host's private address."""
        own, address = f"192.168.{number}.1", f"192.168.{number}.2"
        self.configure(
            f"link add inside type veth peer name eth0 netns {host.name}",
            f"address add {own}/24 dev inside",
            "link set inside up",
            f"route add blackhole {PRIVATE_ADDRESSES}",
        )
        host.configure(
            f"address add {address}/24 dev eth0", "link set eth0 up", f"route add default via {own}"
        )
        self.nft(_RULES)
        self.sysctl("net.ipv4.ip_forward", 1)
        self.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0)
        self.sysctl("net.netfilter.nf_conntrack_tcp_timeout_established", MAPPING_IDLE_MAX_S)
        return address

    def forget(self):
        """Drop every mapping, as `conntrack --flush` does. Gives how many there were."""
        count = int(run(self.command("cat", "/proc/sys/net/netfilter/nf_conntrack_count")))
        with self.entered(), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER) as kernel:
            kernel.send(
                struct.pack("IHHIIB3x", 20, _CONNTRACK_DELETE, _REQUEST_WITH_ACK, 0, 0, socket.AF_INET)
            )
            (error,) = struct.unpack_from("i", kernel.recv(256), 16)
        assert error == 0, f"the NAT's mappings could not be flushed: errno {-error}"
        return count
