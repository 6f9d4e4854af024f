"""One run: a storm of faults with requests in it, then calm, in which every request must be answered."""

import heapq
from dataclasses import dataclass, field
from itertools import count
from random import Random

from edgenode.consensus.blocks import digest_of
from edgenode.consensus.chain import ProtocolParameters
from edgenode.consensus.committee import verify_ed25519
from edgenode.consensus.votes import Subject
from edgenode.fusion.decision_rules import RULES, pack_pairs
from tests.consensus import clusters
from tests.consensus.simulator.host import Host
from tests.consensus.simulator.liars import BEHAVIOURS, Twin
from tests.consensus.simulator.network import Network
from tests.consensus.simulator.referee import Referee, liars_allowed, require, votes_needed

SETTLE_MS = 300_000
# One seed in so many signs with Ed25519. It shares no factor with ten, so every size gets its turn.
REAL_SIGNATURES_EVERY = 53


@dataclass
class Request:
    id: str
    rule: str
    lie: str
    # Each honest node's label, or None where its model fails.
    labels: dict
    attempts: int = 0
    is_answered: bool = False
    heights: list = field(default_factory=list)

    @property
    def image(self):
        return self.id.encode()

    @property
    def subject(self):
        return Subject(self.id, digest_of(self.image), digest_of(self.image), self.rule).encode()

    def label(self, name):
        return self.labels[name]

    def prediction(self, name, classes):
        if self.labels[name] is None:
            return b""
        best = classes.index(self.labels[name])
        return pack_pairs([(best, 30_000), ((best + 1) % len(classes), 25_000)])


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.size = seed % 10 + 1
        self.is_real = seed % REAL_SIGNATURES_EVERY == 0
        self.now, self.events, self.order = 0, [], count()
        self.storm_ms = random.choice([1000, 3000, 6000])
        self.disk_ms = random.choice([2, 30])
        self.model_times_ms = random.choice([[1], [1, 10], [1, 10, 700]])
        self.blocks_kept = random.choice([1, 1000, 1000])
        self.crash_chance = random.choice([0, 0.02, 0.15]) / self.size
        self.parameters = ProtocolParameters(
            window_keys=random.choice([4, 1000]),
            block_requests=random.choice([1, 3]),
            term_heights=random.choice([2, 5, 1000]),
            verify=verify_ed25519 if self.is_real else clusters.verify_keyed_hash,
        )
        self.founding = clusters.founding(self.size)
        self.plan_membership()
        self.cast_hosts()
        self.network, self.referee = Network(self), Referee(self)
        self.requests, self.by_id = {}, {}
        self.is_stormy = True
        self.lacks_quorum = random.random() < 0.05

    def plan_membership(self):
        self.epochs = [self.founding]
        for step in range(self.random.choice([0, 0, 0, 1, 2])):
            last = self.epochs[-1]
            # node-0 stays, so that there is always an origin.
            leaving = self.random.choice(last.nodes).name
            options = [{"add": f"new-{step}"}, {"classes": last.classes[::-1]}]
            options += [{"remove": leaving}] if leaving != "node-0" else []
            self.epochs.append(clusters.amended(last, **self.random.choice(options)))

    def cast_hosts(self):
        random = self.random
        names = list(dict.fromkeys(node.name for epoch in self.epochs for node in epoch.nodes))
        allowed = min(liars_allowed(len(epoch.nodes)) for epoch in self.epochs)
        staying = [name for name in names if all(name in epoch.by_name for epoch in self.epochs)]
        self.liars = random.sample(names, random.choice([allowed, allowed, random.randint(0, allowed)]))
        # The first leader lies more often than chance would have it.
        if self.liars and "node-0" not in self.liars and random.random() < 0.4:
            self.liars[0] = "node-0"
        shared = random.choice(BEHAVIOURS)
        self.by_name = {}
        for name in names:
            kind = random.choice([shared, shared, random.choice(BEHAVIOURS)]) if name in self.liars else Host
            self.by_name[name] = [kind(self, name) for _ in range(2 if kind is Twin else 1)]
            if kind is Twin:
                self.by_name[name][1].twin = self.by_name[name][0]
        self.hosts = [host for hosts in self.by_name.values() for host in hosts]
        self.origins = [self.by_name[name][0] for name in staying if name not in self.liars]

    def identity(self, name):
        return clusters.identity(name, self.is_real)

    def later(self, delay_ms, action, *arguments):
        heapq.heappush(self.events, (self.now + delay_ms, next(self.order), action, arguments))

    def run(self):
        random = self.random
        awake = set(self.by_name)
        if self.lacks_quorum:
            awake = random.sample(clusters.names(self.size), votes_needed(self.size) - 1)
        for host in self.hosts:
            if host.name in awake:
                host.boot()
        self.network.report_links()
        for number in range(random.randint(2, 8)):
            self.later(random.randrange(self.storm_ms), self.ask, self.invent_request(number))
        for _ in range(random.randint(0, 4)):
            self.later(random.randrange(self.storm_ms), self.change_weather)
        self.later(random.randrange(self.storm_ms), self.press_change)
        self.later(self.storm_ms, self.calm)
        self.is_settled = False
        while not self.is_settled:
            self.now, _, action, arguments = heapq.heappop(self.events)
            action(*arguments)
        for host in self.hosts:
            self.referee.seen[f"hosts: {type(host).__name__}"] += 1
            self.referee.seen["messages rejected"] += host.replica.rejections.total() if host.is_honest else 0
        self.referee.seen["runs on Ed25519"] += self.is_real
        return self.referee.seen

    def invent_request(self, number):
        random = self.random
        truth, lie = random.sample(clusters.CLASSES, 2)
        choices = random.choice([[truth], [truth, truth, truth, None, *clusters.CLASSES]])
        labels = {name: random.choice(choices) for name in self.by_name}
        request = Request(f"request-{number}", random.choice(list(RULES)), lie, labels)
        self.requests[request.image] = self.by_id[request.id] = request
        if random.random() < 0.2:
            self.later(random.randrange(self.storm_ms), self.ask, request)
        return request

    def ask(self, request):
        origin = self.random.choice(self.origins)
        if origin.replica:
            request.attempts += 1
            origin.submit(request)
        else:
            self.retry(request)

    def retry(self, request):
        """Only when the origin has died or given up: otherwise the protocol itself must see it through."""
        self.later(200, self.ask, request)

    def press_change(self):
        """The admin asks one origin for the next epoch, until there is none left."""
        if self.referee.verifier.latest.epoch < len(self.epochs) - 1:
            origin = self.origins[0]
            epoch = origin.replica.chain.committee.membership.epoch if origin.replica else len(self.epochs)
            if epoch + 1 < len(self.epochs):
                origin.replica.submit_change(self.now, self.epochs[epoch + 1].signed, 10**9)
                origin.step_soon()
            self.later(1500, self.press_change)

    def change_weather(self):
        self.network.change_weather()
        self.later(self.random.choice([0, 0, 2000]), self.network.report_links)

    def after_step(self, host):
        # The moments around a write are the dangerous ones.
        chance = self.crash_chance * (4 if host.is_writing else 0.25)
        if self.is_stormy and host.is_honest and self.random.random() < chance:
            self.referee.seen["crashes"] += 1
            host.crash()
            for request in host.callers.values():
                self.retry(request)
            self.later(self.random.choice([0, 2000]), self.network.report_links)
            self.later(self.random.choice([1, 1, 100, 2000]), self.restart, host)

    def restart(self, host):
        if host.replica is None:
            host.boot()
            self.network.report_links()

    def calm(self):
        self.is_stormy = self.lacks_quorum = False
        self.network.heal()
        for host in self.hosts:
            self.restart(host)
        self.network.report_links()
        self.later(1, self.check_progress)

    def check_progress(self):
        waiting = [request.id for request in self.requests.values() if not request.is_answered]
        members = [host for host in self.hosts if host.is_honest and host.name in self.epochs[-1].by_name]
        top = max(self.referee.headers, default=0)
        behind = [host.name for host in members if host.replica.chain.height != top + 1]
        unordered = len(self.epochs) - 1 - self.referee.verifier.latest.epoch
        self.is_settled = not (waiting or behind or unordered)
        require(
            self.now < self.storm_ms + SETTLE_MS,
            f"progress: unanswered {waiting}, behind {behind}, {unordered} changes not ordered",
        )
        self.later(100, self.check_progress)


def run(seed):
    """Counts of what happened. Any failure is an AssertionError that names the seed."""
    try:
        return World(seed).run()
    except Exception as failure:
        replay = f"python -m tests.consensus.simulator --first {seed} --runs 1"
        raise AssertionError(f"{failure!r} with seed {seed}. Replay it: {replay}") from failure
