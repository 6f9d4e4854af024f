"""A node as a voter: it runs its model on each origin's images, and tells that origin alone what it saw."""

from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from edgenode import limits
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import Rejected
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.requests import KEY_BYTES, Authorization, RequestGroup, is_listed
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


class VoteQueue:
    """The images that wait for this node's model. The origins take turns, and so do each origin's requesters."""

    def __init__(self, chain: Chain, signer: Signer, buffer: EffectBuffer) -> None:
        self.chain = chain
        self._signer, self._buffer = signer, buffer
        self._jobs: dict[bytes, UnscoredGroup] = {}
        # By origin and then by requester, each with the next in turn first.
        self._turns: dict[str, dict[str, deque[UnscoredGroup]]] = {}
        self._requests: Counter[str] = Counter()
        self._image_bytes: Counter[str] = Counter()
        # By origin and group, in case a vote is lost.
        self._cast: defaultdict[str, OrderedDict[bytes, ModelVote]] = defaultdict(OrderedDict)

    @property
    def has_images(self) -> bool:
        return bool(self._turns)

    def add(self, group: RequestGroup, images: list[bytes], expires_at: int) -> None:
        if group.digest not in self._jobs:
            job = self._jobs[group.digest] = UnscoredGroup(group, images, expires_at)
            self._turns.setdefault(group.origin, {}).setdefault(group.requester, deque()).append(job)
            self._charge(job, 1)

    def discard(self, digest: bytes) -> None:
        if job := self._jobs.pop(digest, None):
            self._charge(job, -1)
            job.images = []

    def on_requests(self, now: int, peer: str, message: wire.VoteRequests) -> None:
        group, images = RequestGroup.read(message.group), message.images[:]
        if group.origin != peer or len(images) != len(group.keys):
            raise Rejected("malformed request")
        if self._signer.voter is None or self.chain.has_decided_any(group.keys):
            return
        if group.digest in self._jobs or self._send_vote(peer, group.digest):
            return
        if max(map(len, images)) > limits.IMAGE_MAX_BYTES:
            raise Rejected("oversized")
        if (
            self._requests[peer] + len(images) > limits.ORIGIN_PENDING_MAX_REQUESTS
            or self._image_bytes[peer] + sum(map(len, images)) > limits.ORIGIN_PENDING_MAX_BYTES
        ):
            raise Rejected("over quota")
        self._check_authorized(
            group, Authorization(group.asked_at, message.authorized_keys, message.authorization)
        )
        if list(map(digest_of, images)) != [each.image_digest for each in group.subjects]:
            raise Rejected("wrong image")
        self.add(group, images, now + limits.PENDING_LIFETIME_MS)

    def on_reminder(self, now: int, peer: str, reminder: wire.Reminder) -> None:
        if job := self._jobs.get(reminder.group_digest):
            if job.group.origin == peer:
                job.expires_at = now + limits.PENDING_LIFETIME_MS
        elif self._signer.voter is not None and not self._send_vote(peer, reminder.group_digest):
            self._buffer.send([peer], wire.ConsensusMessage(unknown=reminder))

    def take(self, now: int, count: int) -> list[UnscoredImage]:
        """The next images for the model. Each must be given back to `finish`, in this order."""
        taken: list[UnscoredImage] = []
        while self._turns and len(taken) < count:
            origin = next(iter(self._turns))
            requesters = self._turns.pop(origin)
            requester = next(iter(requesters))
            jobs = requesters.pop(requester)
            while jobs and not self._is_wanted(now, jobs[0]):
                jobs.popleft()
            if jobs:
                job = jobs[0]
                taken.append(UnscoredImage(job, job.group.keys[job.taken], job.images[job.taken]))
                job.taken += 1
                if job.taken == len(job.images):
                    jobs.popleft()
            if jobs:
                requesters[requester] = jobs
            if requesters:
                self._turns[origin] = requesters
        return taken

    def finish(
        self, taken: list[UnscoredImage], model_digest: bytes, predictions: list[bytes | None]
    ) -> list[UnscoredGroup]:
        """Sends the votes that are now whole, and returns those on this node's own groups."""
        own = []
        for (job, _, _), prediction in zip(taken, predictions, strict=True):
            job.predictions.append(prediction)
            group = job.group
            if len(job.predictions) < len(group.keys) or self._jobs.get(group.digest) is not job:
                continue
            self.discard(group.digest)
            if group.origin == self._signer.identity.name:
                own.append(job)
                continue
            cast = self._cast[group.origin]
            cast[group.digest] = ModelVote(model_digest, [each or b"" for each in job.predictions])
            if len(cast) > limits.ORIGIN_CAST_VOTES_MAX:
                cast.popitem(last=False)
            self._send_vote(group.origin, group.digest)
        return own

    def begin_epoch(self, classes_changed: bool) -> None:
        """Predictions die with their classes, and with their origin's or their requester's place on the list."""
        membership = self.chain.committee.membership
        for job in list(self._jobs.values()):
            if classes_changed or job.group.origin not in membership.by_name:
                self.discard(job.group.digest)
        for origin in list(self._cast):
            if classes_changed or origin not in membership.by_name:
                del self._cast[origin]

    def _check_authorized(self, group: RequestGroup, authorization: Authorization) -> None:
        membership, keys = self.chain.committee.membership, authorization.keys
        if not is_listed(group.requester, membership):
            raise Rejected("unknown requester")
        if not group.needs_authorization:
            return
        member = membership.by_name.get(group.requester)
        if (
            member is None
            or len(keys) > limits.QUERY_MAX_IMAGES * KEY_BYTES
            or not {keys[at : at + KEY_BYTES] for at in range(0, len(keys), KEY_BYTES)}.issuperset(group.keys)
            or not self.chain.parameters.verify_requester(
                member.certificate, authorization.signature, authorization.content(membership, group.origin)
            )
        ):
            raise Rejected("unauthorized request")

    def _is_wanted(self, now: int, job: UnscoredGroup) -> bool:
        group = job.group
        if self._jobs.get(group.digest) is not job:
            return False
        is_own = group.origin == self._signer.identity.name
        if not is_own and (now >= job.expires_at or group.keys[job.taken] in self.chain.window.heights):
            self.discard(group.digest)
            return False
        return True

    def _charge(self, job: UnscoredGroup, sign: int) -> None:
        self._requests[job.group.origin] += sign * len(job.images)
        self._image_bytes[job.group.origin] += sign * sum(map(len, job.images))

    def _send_vote(self, origin: str, digest: bytes) -> bool:
        vote, voter = self._cast[origin].get(digest), self._signer.voter
        if vote is None or voter is None:
            return False
        reply = wire.VoteReply(
            epoch=self.chain.committee.membership.epoch,
            group_digest=digest,
            vote=self._signer.sign_vote(digest, vote).write(voter),
        )
        self._buffer.send([origin], wire.ConsensusMessage(vote=reply))
        return True
