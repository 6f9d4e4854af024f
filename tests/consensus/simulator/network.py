"""Links that delay, lose, reorder, duplicate and partition, until they heal."""

from collections import defaultdict

from google.protobuf.message import DecodeError

from edgenode.wire import consensus_pb2 as wire


class Network:
    def __init__(self, world):
        self.world, self.random = world, world.random
        # Whatever these hosts send is lost, until then.
        self.muted_until = defaultdict(int)
        self.heal()

    def change_weather(self):
        choose = self.random.choice
        self.delay_ms = choose([2, 2, 20, 200, 1500])
        self.loss = choose([0, 0, 0.05, 0.3])
        self.duplication = choose([0, 0.2])
        # Losing most of one phase leaves some voters prepared or decided and the others not.
        self.jammed_phase = choose([None, None, 2, 3, 3])
        self.spared = choose(self.world.hosts)
        is_split = self.random.random() < 0.4
        self.sides.update({host: self.random.randrange(2) if is_split else 0 for host in self.world.hosts})
        for host in self.world.hosts:
            if twin := getattr(host, "twin", None):
                self.sides[host] = 1 - self.sides[twin] if is_split else 0

    def heal(self):
        self.delay_ms, self.loss, self.duplication, self.jammed_phase = 5, 0, 0, None
        self.sides = defaultdict(int)

    def round_trip_ms(self, *ends):
        """On slow links, all pairs but the first node's are relayed."""
        return self.world.round_trip_ms * (1 if "node-0" in ends else 2)

    def send(self, sender, peers, message):
        random = self.random.random
        is_jammed = self.jammed_phase and self._phase(message) == self.jammed_phase
        for peer in peers if self.world.now >= self.muted_until[sender] else ():
            for host in self.world.by_name[peer]:
                if self.sides[host] != self.sides[sender] or (self.loss and random() < self.loss):
                    continue
                if is_jammed and host is not self.spared:
                    continue
                for _ in range(2 if self.duplication and random() < self.duplication else 1):
                    delay_ms = self.round_trip_ms(sender.name, peer) // 2 + 1 + int(random() * self.delay_ms)
                    self.world.later(delay_ms, self._deliver, sender.name, host, message)

    def _phase(self, message):
        parsed = wire.ConsensusMessage()
        try:
            parsed.ParseFromString(message)
        except DecodeError:
            return None
        # A decided block would let the others catch up, so it is jammed with the commits.
        return (
            3
            if parsed.WhichOneof("kind") in ("blocks", "chunk")
            else parsed.statement.phase or parsed.relay.phase
        )

    def _deliver(self, sender, host, message):
        # As TLS does, a node hears only those on its list.
        if host.replica and sender in host.stored_membership.by_name:
            host.receive(sender, message)

    def _measured_ms(self, name, peer):
        """A liar answers probes as late as it likes."""
        return 60_000 if peer in self.world.liars else self.round_trip_ms(name, peer)

    def report_links(self):
        """Tell each host which links have come or gone. Between reports, a broken link is silent."""
        for host in self.world.hosts:
            if host.replica:
                for name, others in self.world.by_name.items():
                    is_up = any(each.replica and self.sides[each] == self.sides[host] for each in others)
                    if name != host.name and is_up != (name in host.replica.peers.reachable):
                        host.replica.peers.set_round_trip(name, self._measured_ms(host.name, name))
                        host.replica.set_reachable(name, is_up)
                        host.step_soon()
