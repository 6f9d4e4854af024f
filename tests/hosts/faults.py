"""`python -m tests.hosts.faults --minutes N --seed S`: real daemons on separate hosts, under load and faults.

Two nodes, the one that joins and leaves, and the client are behind NAT throughout, so some talk through others.
Every kind of fault comes at least once, however short the run. The seed fixes the choices, but not the timing.
Afterwards there must be no fork, no acknowledged decision lost or doubled, no wait past a deadline, no daemon
that died or grew without bound, and every node must vote and serve again.
"""

import argparse
import contextlib
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.hosts import network
from tests.hosts.audit import settle_and_audit
from tests.hosts.deployment import FAKETIME, new_deployment
from tests.hosts.injector import FaultInjector

NAMES = ("anchor", "barn", "gate", "mast", "ridge", "tower", "well")
BEHIND_NAT = ("gate", "mast", "pond")
MEMORY_MAX_MIB, DESCRIPTORS_MAX = 400, 100
_MIB = 2**20
_ROWS_MAX = 30


@dataclass
class Report:
    """What one run injected, counted and found wrong."""

    faults: Counter = field(default_factory=Counter)
    counts: dict = field(default_factory=dict)
    # The seconds since the start, and each daemon's MiB of memory, descriptors and MiB on disk.
    usage: list = field(default_factory=list)
    violations: list = field(default_factory=list)


def run(root, minutes, seed, node_count=4):
    report = Report()
    with new_deployment(root) as deployment:
        try:
            _run_under_faults(deployment, NAMES[:node_count], report, minutes, random.Random(seed))
        except Exception:
            report.violations.append(traceback.format_exc())
        report.violations += deployment.tracebacks()
    for at_s, daemons in report.usage:
        report.violations += [
            f"{name} had {memory:.0f} MiB and {descriptors} descriptors at {at_s:.0f} s"
            for name, (memory, descriptors, _) in daemons.items()
            if memory > MEMORY_MAX_MIB or descriptors > DESCRIPTORS_MAX
        ]
    return report


def _run_under_faults(deployment, names, report, minutes, rng):
    machines = [
        deployment.machine(name, disk_mib=int(32 + 4 * minutes), behind_nat=name in BEHIND_NAT)
        for name in (*names, "pond")
    ]
    for machine in machines if FAKETIME else ():
        machine.set_clock(0)
    nodes = [deployment.add_node(machine, *machine.address_flags) for machine in machines[:-1]]
    phone = deployment.machine("phone", behind_nat=True)
    phone.edgenode(*deployment.invite(phone, "--role", "client"))
    client = deployment.start_client(phone)
    client.await_health(names)
    client.ask("start_load")

    injector, started = FaultInjector(deployment, client, nodes, machines[-1], rng), time.monotonic()
    kinds_left = {each.__name__ for each in (*injector.transient_faults(), *injector.admin_tasks())}
    # The shortest run overlaps more of its faults, to need fewer rounds.
    for faults, admin_task in _rounds(injector, rng, pairs=3 if minutes < 1 else 2):
        at_s = time.monotonic() - started
        report.usage.append((at_s, {node.name: _usage(node) for node in injector.nodes}))
        if at_s > 60 * minutes and not kinds_left:
            break
        kinds = [each.__name__ for each in (*faults, admin_task) if each]
        print(f"{at_s:6.0f} s  {' + '.join(kinds)}", flush=True)
        _inject(faults, admin_task, rng.uniform(1, 3 if minutes < 1 else 8))
        client.await_health(injector.names)
        client.await_decisions(10)
        report.faults.update(kinds)
        kinds_left -= set(kinds)

    audit = settle_and_audit(client, injector.names, phone.folder / "cluster.json")
    report.counts = {**injector.effects, **audit.counts}
    report.violations += audit.violations


def _rounds(injector, rng, pairs):
    """For ever: the faults to hold together, and an admin task to do meanwhile. Each cycle has every kind."""
    while True:
        faults = rng.sample(injector.transient_faults(), len(injector.transient_faults()))
        cycle = [
            ([faults.pop()], injector.model_push),
            ([faults.pop()], injector.membership_change),
            *(([faults.pop(), faults.pop()], None) for _ in range(pairs)),
            *(([fault], None) for fault in faults),
            ([], injector.damaged_database),
        ]
        yield from rng.sample(cycle, len(cycle))


def _inject(faults, admin_task, hold_s):
    """An admin task runs up to its `yield` under the faults, and on from there once they have ended."""
    with contextlib.ExitStack() as in_force:
        # A full disk shows only while blocks are decided, so it comes before whatever may stop them.
        for fault in sorted(faults, key=lambda each: each.__name__ != "full_disk"):
            in_force.enter_context(fault())
        time.sleep(hold_s if faults else 0)
        steps = admin_task() if admin_task else iter(())
        next(steps, None)
    list(steps)


def _usage(node):
    assert node.daemon.poll() is None, (
        f"{node.name} died with status {node.daemon.returncode}: see {node.log}"
    )
    process = psutil.Process(node.daemon.pid)
    return process.memory_info().rss / _MIB, process.num_fds(), shutil.disk_usage(node.disk).used / _MIB


def show(report):
    print("\nMiB of memory / file descriptors / MiB on disk (anchor is never restarted)")
    names = list(dict.fromkeys(name for _, daemons in report.usage for name in daemons))
    print(" " * 8 + "".join(f"{name:>18}" for name in names))
    for at_s, daemons in report.usage[:: -1 - len(report.usage) // _ROWS_MAX][::-1]:
        cells = ("{:.0f} / {} / {:.1f}".format(*daemons[name]) if name in daemons else "-" for name in names)
        print(f"{at_s:6.0f} s" + "".join(f"{cell:>18}" for cell in cells))
    for title, counts in (("Faults", report.faults), ("Counts", report.counts)):
        print(
            f"\n{title}",
            *(f"{count:8}  {kind.replace('_', ' ')}" for kind, count in counts.items()),
            sep="\n",
        )
    print(f"\nViolations: {len(report.violations)}", *report.violations[:50], sep="\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.hosts.faults", description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=0)
    # One more joins and leaves, so five make a cluster that starts and stops relaying through its leader.
    parser.add_argument("--nodes", type=int, default=5, choices=range(4, len(NAMES) + 1))
    arguments = parser.parse_args()
    if reason := network.unavailable() or (not FAKETIME and "clock jumps need libfaketime"):
        sys.exit(f"Error: {reason}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix="edgenode-faults-"))
    print(f"Seed {arguments.seed}. The logs are in {root}, which is kept if the run fails.", flush=True)
    report = run(root, arguments.minutes, arguments.seed, arguments.nodes)
    show(report)
    if report.violations:
        sys.exit(1)
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
