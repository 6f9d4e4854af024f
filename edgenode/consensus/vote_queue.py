"""A node as a voter: it runs its model on each origin's images, and tells that origin alone what it saw."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from edgenode import limits
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import Rejected
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.fair_shares import FairTurns, Holdings
from edgenode.consensus.requests import Authorization, RequestGroup, is_listed
from edgenode.consensus.signer import Signer
from edgenode.consensus.votes import ModelVote
from edgenode.wire import consensus_pb2 as wire


@dataclass(eq=False, slots=True)
class UnscoredGroup:
    """A group whose images wait for the model, which may take them a few at a time."""

    group: RequestGroup
    images: list[bytes]
    expires_at: int
    taken: int = 0
    # None for an image that the model refused.
    predictions: list[bytes | None] = field(default_factory=list)


class UnscoredImage(NamedTuple):
    """One image on its way through the model."""

    job: UnscoredGroup
    key: bytes
    image: bytes


@dataclass(eq=False)
class _OriginQueue:
    """What one origin has asked of this voter."""

    # By member, and then by digest with the oldest first. A group leaves once its last image is taken.
    waiting: dict[str, dict[bytes, UnscoredGroup]] = field(default_factory=dict)
    turns: FairTurns = field(default_factory=FairTurns)
    holdings: Holdings = field(default_factory=Holdings)
    # By the group's digest, in case a vote is lost.
    cast: OrderedDict[bytes, ModelVote] = field(default_factory=OrderedDict)


class VoteQueue:
    """The images that wait for this node's model. The origins share its time evenly, and so do each one's members."""

    def __init__(self, chain: Chain, signer: Signer, buffer: EffectBuffer) -> None:
        self.chain = chain
        self._signer, self._buffer = signer, buffer
        self._jobs: dict[bytes, UnscoredGroup] = {}
        self._origins: defaultdict[str, _OriginQueue] = defaultdict(_OriginQueue)
        self._turns, self._taken_at = FairTurns(), 0

    @property
    def has_images(self) -> bool:
        return bool(self._jobs)

    def add(self, group: RequestGroup, images: list[bytes], expires_at: int) -> None:
        if group.digest not in self._jobs:
            job, queue = UnscoredGroup(group, images, expires_at), self._origins[group.origin]
            self._jobs[group.digest] = queue.waiting.setdefault(group.member, {})[group.digest] = job
            queue.holdings.add(group.member, images)

    def discard(self, digest: bytes) -> None:
        if job := self._jobs.pop(digest, None):
            self._stop_waiting(job)

    def on_requests(self, now: int, peer: str, message: wire.VoteRequests) -> None:
        group, images = RequestGroup.read(message.group), message.images[:]
        if group.origin != peer or len(images) != len(group.keys):
            raise Rejected("malformed request")
        if self._signer.voter is None or self.chain.has_decided(group):
            return
        if group.digest in self._jobs or self._send_vote(peer, group.digest):
            return
        if max(map(len, images)) > limits.IMAGE_MAX_BYTES:
            raise Rejected("oversized")
        self._check_authorized(
            group, Authorization(group.asked_at, message.authorized_keys, message.authorization)
        )
        if list(map(digest_of, images)) != [each.image_digest for each in group.subjects]:
            raise Rejected("wrong image")
        self.add(group, images, now + limits.PENDING_LIFETIME_MS)
        # An honest origin gets here only with requests that it has given up, and those are a member's oldest.
        queue, before = self._origins[peer], len(self._jobs)
        while member := queue.holdings.largest_if_full():
            self.discard(next(iter(queue.waiting[member])))
        if len(self._jobs) < before:
            raise Rejected("over quota")

    def on_reminder(self, now: int, peer: str, reminder: wire.Reminder) -> None:
        if job := self._jobs.get(reminder.group_digest):
            if job.group.origin == peer:
                job.expires_at = now + limits.PENDING_LIFETIME_MS
        elif self._signer.voter is not None and not self._send_vote(peer, reminder.group_digest):
            self._buffer.send([peer], wire.ConsensusMessage(unknown=reminder))

    def take(self, now: int, count: int, pixels: Callable[[bytes], int] = len) -> list[UnscoredImage]:
        """The next images for the model, all of one member through one origin. Give them back to `finish`.

        A large image goes alone, since nobody else's turn comes until the model is done with these.
        """
        taken: list[UnscoredImage] = []
        while not taken and (origins := [name for name, each in self._origins.items() if each.waiting]):
            queue, room = self._origins[self._turns.choose(origins)], limits.SCORE_MAX_PIXELS
            jobs = queue.waiting[queue.turns.choose(queue.waiting)]
            while jobs and len(taken) < count:
                job = next(iter(jobs.values()))
                if not self._is_wanted(now, job):
                    self.discard(job.group.digest)
                    continue
                if taken and (room := room - pixels(taken[-1].image)) <= 0:
                    break
                taken.append(UnscoredImage(job, job.group.keys[job.taken], job.images[job.taken]))
                job.taken += 1
                if job.taken == len(job.images):
                    self._stop_waiting(job)
        self._taken_at = now
        return taken

    def finish(
        self, now: int, taken: list[UnscoredImage], model_digest: bytes, predictions: list[bytes | None]
    ) -> list[UnscoredGroup]:
        """Sends the votes that are now whole, and returns those on this node's own groups."""
        origin, member, own = taken[0].job.group.origin, taken[0].job.group.member, []
        queue = self._origins[origin]
        self._turns.charge(origin, now - self._taken_at)
        queue.turns.charge(member, now - self._taken_at)
        for (job, _, _), prediction in zip(taken, predictions, strict=True):
            job.predictions.append(prediction)
            digest = job.group.digest
            if len(job.predictions) < len(job.images) or self._jobs.get(digest) is not job:
                continue
            del self._jobs[digest]
            if origin == self._signer.identity.name:
                own.append(job)
                continue
            queue.cast[digest] = ModelVote(model_digest, [each or b"" for each in job.predictions])
            if len(queue.cast) > limits.ORIGIN_CAST_VOTES_MAX:
                queue.cast.popitem(last=False)
            self._send_vote(origin, digest)
        return own

    def begin_epoch(self, classes_changed: bool) -> None:
        """Predictions die with their classes, and with their origin's place on the list."""
        membership = self.chain.committee.membership
        for job in list(self._jobs.values()):
            if classes_changed or job.group.origin not in membership.by_name:
                self.discard(job.group.digest)
        for origin, queue in self._origins.items():
            if classes_changed or origin not in membership.by_name:
                queue.cast.clear()

    def _check_authorized(self, group: RequestGroup, authorization: Authorization) -> None:
        membership, verify = self.chain.committee.membership, self.chain.parameters.verify_requester
        if not is_listed(group.requester, membership):
            raise Rejected("unknown requester")
        if group.needs_authorization and not (
            authorization.holds(membership, group.requester, group.origin, verify)
            and authorization.covers(group.keys)
        ):
            raise Rejected("unauthorized request")

    def _is_wanted(self, now: int, job: UnscoredGroup) -> bool:
        if job.group.origin == self._signer.identity.name:
            return True
        return now < job.expires_at and not self.chain.has_decided(job.group)

    def _stop_waiting(self, job: UnscoredGroup) -> None:
        queue, member = self._origins[job.group.origin], job.group.member
        if queue.waiting.get(member, {}).pop(job.group.digest, None):
            queue.holdings.add(member, job.images, -1)
            if not queue.waiting[member]:
                del queue.waiting[member]

    def _send_vote(self, origin: str, digest: bytes) -> bool:
        vote, voter = self._origins[origin].cast.get(digest), self._signer.voter
        if vote is None or voter is None:
            return False
        reply = wire.VoteReply(
            epoch=self.chain.committee.membership.epoch,
            group_digest=digest,
            vote=self._signer.sign_vote(digest, vote).write(voter),
        )
        self._buffer.send([origin], wire.ConsensusMessage(vote=reply))
        return True
