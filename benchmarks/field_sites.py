"""What the field benchmarks share: forming a cluster of sites, and a figure beside its target."""

from typing import NamedTuple

NAMES = ("anchor", "barn", "gate", "mast", "ridge", "tower", "well")


class Finding(NamedTuple):
    """One row of a benchmark's table. With no target, it only informs."""

    work: str
    measured: str
    target: str = ""
    is_met: bool = True

    def cells(self):
        return [
            self.work,
            self.measured,
            self.target,
            ("met" if self.is_met else "missed") if self.target else "",
        ]


def add_sites(deployment, count, behind_nat, memory_mb=None):
    """The first is never behind NAT."""
    return [
        deployment.machine(name, behind_nat=behind_nat and name != NAMES[0], memory_mb=memory_mb)
        for name in NAMES[:count]
    ]


def join(deployment, site, model):
    site.edgenode(*deployment.invite(site, *site.address_flags), "--model", model, "--accept-cameras")


def await_health(deployment, sites):
    """As the laptop sees it. Gives each node's status, and leaves no client to make traffic."""
    client = deployment.start_client(deployment.laptop)
    client.await_health([site.name for site in sites])
    nodes = client.nodes()
    client.kill()
    return nodes


def soundness(deployment, sites):
    faults = [
        f"{site.name} died" for site in sites if site.daemon.poll() is not None
    ] + deployment.tracebacks()
    return Finding("Nodes that died, and tracebacks", "; ".join(faults) or "none", "none", not faults)
