"""One simulated device: a replica, a model that takes time, and a disk that loses what is not yet written."""

from edgenode.consensus import archive
from edgenode.consensus.certificates import issue
from edgenode.consensus.effects import Decided, Evidence, Installed, SigningDisabled
from edgenode.consensus.promotion import PromotionTimer
from edgenode.consensus.replica import Replica, SavedState
from edgenode.limits import PENDING_LIFETIME_MS
from tests.consensus import clusters
from tests.consensus.disk import Disk
from tests.consensus.simulator.referee import require

LINGER_MS = 2000


class Host:
    is_honest = True

    def __init__(self, world, name):
        self.world, self.name, self.random = world, name, world.random
        self.disk = Disk(world.blocks_kept)
        self.model_ms = self.random.choice(world.model_times_ms)
        self.joined_with = next(each for each in world.epochs if name in each.by_name)
        self.replica = None
        self.life = 0
        self.has_left = False

    @property
    def stored_membership(self):
        """The list that it would start with."""
        return self.world.epochs[max(len(self.disk.proofs), self.joined_with.epoch)]

    @property
    def membership(self):
        return self.replica.chain.committee.membership

    def boot(self):
        world, disk = self.world, self.disk
        saved = SavedState(disk.snapshot(0) if disk.height else None, disk.round)
        identity = world.identity(self.name)
        self.replica = Replica(world.founding, identity, saved, world.parameters, self.joined_with)
        self.unwritten, self.held_back, self.callers = [], [], {}
        self.is_writing = self.is_scoring = self.is_step_due = self.is_leaving = False
        self.timer_at, self.promotion = None, PromotionTimer()
        self.step_soon()

    def crash(self):
        """A write under way may or may not have landed."""
        if self.is_writing and self.random.random() < 0.3:
            for record in self.unwritten:
                self.disk.write(record)
                if isinstance(record, Decided):
                    self.world.referee.on_decided(self.name, record)
        self.replica = None
        self.life += 1

    def later(self, delay_ms, action, *arguments):
        """Unless the host crashes first."""
        self.world.later(delay_ms, self._if_alive, self.life, action, arguments)

    def _if_alive(self, life, action, arguments):
        if life == self.life:
            action(*arguments)

    def receive(self, peer, message):
        self.world.referee.on_received(peer, message)
        self.replica.receive(self.world.now, peer, message)
        self.step_soon()

    def submit(self, requests):
        """They are one requester's, and it signs for them together."""
        world, chain, requester = self.world, self.replica.chain, requests[0].requester
        undecided = []
        for request in requests:
            own = request.own
            self.callers[own.key] = request
            if own.key in chain.window.heights:
                self.later(
                    2, self.when_stored, world.referee.on_known, request, chain.window.heights[own.key]
                )
            else:
                undecided.append(own)
        keys = [request.own.key for request in requests]
        signed = clusters.authorization(
            world.founding, requester, self.name, keys, chain.height - 1, world.is_real
        )
        refused = self.replica.collector.submit(world.now, requester, undecided, signed, 10**9)
        require(not refused or requester in world.liars, f"progress: {self.name} had no room for {requester}")
        self.step_soon()

    def step_soon(self):
        if not self.is_step_due:
            self.is_step_due = True
            self.later(1, self.step)

    def step(self):
        self.is_step_due = False
        world = self.world
        if self.is_honest and self.promotion.is_due(world.now, self.replica):
            promoted = clusters.promoted(self.membership, self.name)
            if promoted in world.epochs:
                self.replica.submit_change(world.now, promoted.signed, world.now + PENDING_LIFETIME_MS)
        effects = self.replica.step(world.now)
        self.send_all(effects.sends)
        for record in effects.writes:
            self.record(record)
        if effects.after_store:
            self.when_stored(self.send_all, effects.after_store)
        for peer, query in effects.queries:
            self.start_writing()
            self.held_back.append((self.answer, (peer, query)))
        for key in effects.abandoned:
            if request := self.callers.pop(key, None):
                world.retry([request])
        if not self.is_scoring and (taken := self.replica.queue.take(world.now, 3)):
            self.is_scoring = True
            self.later(self.model_ms, self.score, taken, self.membership.classes)
        is_removed = self.name not in self.stored_membership.by_name
        if is_removed and not self.is_leaving and self.replica.peers.has_epoch_spread:
            self.is_leaving = True
            self.later(LINGER_MS, world.leave, self)
        if self.timer_at is None or self.replica.wake_at < self.timer_at:
            self.timer_at = self.replica.wake_at
            self.later(max(1, self.timer_at - world.now), self.on_timer, self.timer_at)
        world.after_step(self)

    def on_timer(self, at):
        if at == self.timer_at:
            self.timer_at = None
            self.step()

    def record(self, record):
        self.unwritten.append(record)
        if not isinstance(record, Decided) or record.proof:
            self.start_writing()
        if isinstance(record, Decided):
            self.when_stored(self.announce, record)
        if self.is_honest and isinstance(record, Installed | Evidence | SigningDisabled):
            self.world.referee.on_record(self.name, record)

    def when_stored(self, action, *arguments):
        if self.is_writing:
            self.held_back.append((action, arguments))
        else:
            action(*arguments)

    def start_writing(self):
        if not self.is_writing:
            self.is_writing = True
            self.later(self.random.randint(1, self.world.disk_ms), self.finish_writing)

    def finish_writing(self):
        for record in self.unwritten:
            self.disk.write(record)
        held_back, self.held_back, self.unwritten, self.is_writing = self.held_back, [], [], False
        for action, arguments in held_back:
            action(*arguments)
        self.step_soon()

    def send_all(self, sends):
        for peers, message in sends:
            if self.is_honest:
                self.world.referee.on_sent(self.name, peers, message)
            self.send(peers, message)

    def send(self, peers, message):
        self.world.network.send(self, peers, message)

    def answer(self, peer, query):
        for message in archive.answer(self.disk, query):
            self.send([peer], message)

    def announce(self, decided):
        # Liars report too: a block that one of them holds a quorum of commits for could be shown to anyone.
        self.world.referee.on_decided(self.name, decided)
        for index, key in enumerate(decided.keys):
            if request := self.callers.pop(key, None):
                certificate = issue(decided.certified, decided.decisions, decided.tree, index)
                self.world.referee.on_certificate(request, certificate)

    def score(self, taken, classes):
        self.is_scoring = False
        self.replica.scored(
            self.world.now, taken, b"model", [self.predict(each.image, classes) for each in taken]
        )
        self.step_soon()

    def predict(self, image, classes):
        request = self.world.requests.get(image)
        return request.prediction(self.name, classes) if request else b""
