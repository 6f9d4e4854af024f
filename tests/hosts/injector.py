"""The faults. Each lasts for a `with`, whose end undoes it or does what docs/devices.md tells an owner to do.

The first node is never restarted, so that its memory and descriptors show a leak.
"""

import contextlib
import errno
import json
import os
import signal
import time
from collections import Counter

from tests.hosts.deployment import FAKETIME, WAIT_TIMEOUT_S
from tests.hosts.modem import LinkQuality
from tests.support import eventually

_PAGE_BYTES = 4096
_YEAR_S = 365 * 86_400


class FaultInjector:
    """Has a method for each kind of fault and of admin task, which picks its nodes with the seeded `rng`."""

    def __init__(self, deployment, client, nodes, spare, rng):
        self.deployment, self.client, self.rng = deployment, client, rng
        self.nodes, self.spare = list(nodes), spare
        # Proof that the faults took effect, such as the packets dropped.
        self.effects = Counter()
        self._busy = [nodes[0]]

    @property
    def names(self):
        return [node.name for node in self.nodes]

    def transient_faults(self):
        """The faults that end by themselves, and so may overlap."""
        links = [self.partition, self.one_way_partition, self.packet_loss, self.slow_link, self.nat_forgets]
        return [*links, self.kill, self.suspend, self.full_disk, *([self.clock_jump] if FAKETIME else [])]

    def admin_tasks(self):
        """What an admin has to do."""
        return [self.model_push, self.membership_change, self.damaged_database]

    def partition(self):
        hosts = [each.host for each in self.rng.sample(self.nodes, len(self.nodes))]
        size = self.rng.randint(1, len(hosts) // 2)
        return self._counting_drops(self.deployment.network.cut(hosts[:size], hosts[size:]))

    def one_way_partition(self):
        one = [self.rng.choice(self.nodes).host]
        rest = [machine.host for machine in self.deployment.machines.values() if machine.host not in one]
        return self._counting_drops(
            self.deployment.network.cut(*self.rng.sample([one, rest], 2), one_way=True)
        )

    def packet_loss(self):
        hosts = [node.host for node in self.rng.sample(self.nodes, self.rng.randint(1, len(self.nodes)))]
        return self._counting_drops(self.deployment.network.losing(hosts, self.rng.choice([3, 10, 25])))

    @contextlib.contextmanager
    def slow_link(self):
        hosts = [node.host for node in self.rng.sample(self.nodes, self.rng.randint(1, len(self.nodes)))]
        quality = LinkQuality(
            self.rng.choice([64, 128, 512]), self.rng.choice([0.2, 0.6]), self.rng.choice([0, 5])
        )
        with self.deployment.network.slowed(hosts, quality):
            before = sum(host.wire_bytes().sent for host in hosts)
            yield
            self.effects["bytes sent on slow links"] += sum(host.wire_bytes().sent for host in hosts) - before

    @contextlib.contextmanager
    def nat_forgets(self):
        """It takes an instant, and leaves connections that neither end knows to be dead."""
        routers = [each.host.router for each in self.deployment.machines.values() if each.host.router]
        for router in self.rng.sample(routers, self.rng.randint(2, len(routers))):
            self.effects["NAT mappings forgotten"] += router.forget()
        yield

    @contextlib.contextmanager
    def kill(self):
        with self._victims(self.rng.choice([1, 1, 2, 3])) as victims:
            for node in victims:
                node.stop(signal.SIGKILL)
            self.effects["processes killed"] += len(victims)
            yield
            for node in victims:
                node.start()

    @contextlib.contextmanager
    def suspend(self):
        with self._victims(self.rng.choice([1, 1, 2])) as victims:
            for node in victims:
                node.daemon.send_signal(signal.SIGSTOP)
            self.effects["processes suspended"] += len(victims)
            yield
            for node in victims:
                node.daemon.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def clock_jump(self):
        node = self.rng.choice(self.nodes)
        node.set_clock(self.rng.choice([3600 - time.time(), -_YEAR_S, -600, 600, 5 * _YEAR_S]))
        yield
        # It may have been removed meanwhile.
        skew_s = self.client.nodes().get(node.name, {}).get("clock_skew_s")
        self.effects["clock jumps that showed in status"] += abs(skew_s or 0) > 300
        node.set_clock(0)

    @contextlib.contextmanager
    def full_disk(self):
        with self._victims(1) as victims:
            for node in victims:
                # A restart empties the ledger's log, which would have had room for a hundred more blocks.
                node.restart()
                _fill(node.disk / "filler")
                eventually(lambda node=node: self._has_stopped_voting(node), WAIT_TIMEOUT_S)
                self.effects["voters stopped by a full disk"] += 1
                eventually(
                    lambda node=node: self.client.ask("classify", mode="local", node=node.name),
                    WAIT_TIMEOUT_S,
                )
                if self.rng.random() < 0.5:
                    node.restart()
            yield
            for node in victims:
                (node.disk / "filler").unlink()

    def model_push(self):
        node, model = self.rng.choice(self.nodes), self.deployment.new_model()
        push = ("model", "push", model, "--node", node.name, "--json")
        pushed = json.loads((yield from self._run_and_retry(self.deployment.laptop, *push)).stdout)["nodes"][
            0
        ]
        eventually(lambda: self.client.nodes()[node.name]["model_digest"] == pushed["sha256"], WAIT_TIMEOUT_S)

    def membership_change(self):
        if self.spare not in self.nodes:
            yield from self._join(self.spare)
        else:
            yield from self._remove(self.spare)

    def damaged_database(self):
        node = self.rng.choice(self.nodes[1:])
        node.stop(signal.SIGKILL)
        for path in node.folder.glob("ledger.sqlite*"):
            with path.open("r+b") as file:
                pages = range(path.stat().st_size // _PAGE_BYTES)
                for page in self.rng.sample(pages, (len(pages) + 3) // 4):
                    file.seek(page * _PAGE_BYTES)
                    file.write(self.rng.randbytes(_PAGE_BYTES))
        node.start()
        self.client.await_decisions(10)
        self.effects["damaged ledgers refused"] += self._has_stopped_voting(node)
        yield from self._remove(node)
        yield from self._join(node)

    def _has_stopped_voting(self, node):
        status = self.client.nodes()[node.name]
        return status["up"] and not status["voting"]

    def _join(self, machine):
        line = self.deployment.invite(machine, *machine.address_flags)
        yield from self._run_and_retry(machine, *line, "--model", self.deployment.new_model())
        machine.start()
        self.nodes.append(machine)

    def _remove(self, machine):
        yield from self._run_and_retry(
            self.deployment.laptop, "remove", machine.name, done="There is no member"
        )
        self.nodes.remove(machine)
        assert machine.stop() in (0, -signal.SIGTERM)
        machine.wipe()

    def _run_and_retry(self, machine, *command, done=None):
        """Tries the command, yields so that the faults can end, and then repeats it if it had failed."""
        outcome = machine.edgenode(*command, status=None)
        yield
        if outcome.returncode:
            self.effects["commands repeated after a fault"] += 1
            self.client.await_decisions(5)
            for _ in range(3):
                outcome = machine.edgenode(*command, status=None)
                if not outcome.returncode or (done and done in outcome.stderr):
                    return outcome
            raise AssertionError(f"edgenode {command[0]} fails with no fault in force: {outcome.stderr}")
        return outcome

    @contextlib.contextmanager
    def _victims(self, count):
        free = [node for node in self.nodes if node not in self._busy]
        victims = self.rng.sample(free, min(count, len(free)))
        self._busy += victims
        yield victims
        self._busy = [node for node in self._busy if node not in victims]

    @contextlib.contextmanager
    def _counting_drops(self, fault):
        with fault as dropped:
            yield
            self.effects["packets dropped"] += dropped()


def _fill(path):
    with path.open("ab", buffering=0) as file:
        try:
            while True:
                os.write(file.fileno(), bytes(256 * _PAGE_BYTES))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
