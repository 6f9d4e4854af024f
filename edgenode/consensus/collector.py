"""Collecting votes.

Votes go to the leader alone, and to everyone only when a request stays undecided. That saves messages,
and keeps a liar from shaping its vote to the others'.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from edgenode import limits
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import Rejected
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.pool import PendingRequest, Pool, fill_block
from edgenode.consensus.signer import Signer
from edgenode.consensus.votes import SignedBatch, Subject, key_of, split_votes
from edgenode.errors import OverloadedError
from edgenode.wire import consensus_pb2 as wire

# An image is large, and a slow model is a likelier cause of a missing vote than a lost message.
_RESENDS_BEFORE_IMAGES = 2


class VoteCollector:
    """Gets images to the voters and their votes to the leader, and says which requests a block may hold."""

    def __init__(self, chain: Chain, signer: Signer, buffer: EffectBuffer) -> None:
        self.chain = chain
        self.pool = Pool()
        self._signer, self._buffer = signer, buffer
        self._name = signer.identity.name
        self._leaders: tuple[str, ...] = ()
        self._skipped_until: dict[int, int] = {}

    def submit(self, now: int, subject: bytes, key: bytes, image: bytes, expires_at: int) -> None:
        pool = self.pool
        entry = pool.entries.get(subject)
        if entry is None or not entry.is_own:
            if (
                pool.requests[self._name] >= limits.OWN_PENDING_MAX_REQUESTS
                or pool.image_bytes[self._name] + len(image) > limits.PEER_PENDING_MAX_BYTES
            ):
                raise OverloadedError("Too many requests are waiting for consensus at this node: try again.")
            entry = entry or pool.add(subject, key, self._name, now, expires_at)
            entry.is_own = True
            pool.give_image(entry, self._name, image)
            if entry.score:
                self._send_images(self._signer.others, [entry])
        entry.expires_at = max(entry.expires_at, expires_at)

    def on_requests(self, now: int, peer: str, message: wire.VoteRequests) -> None:
        pool, window = self.pool, self.chain.window
        if len(message.subjects) != len(message.images) or len(message.subjects) > limits.BLOCK_MAX_REQUESTS:
            raise Rejected("malformed request")
        if message.height < window.floor:
            raise Rejected("expired request")
        if self._signer.voter is None:
            return
        for subject, image in zip(message.subjects, message.images, strict=True):
            entry, key = pool.entries.get(subject), key_of(subject)
            if key in window.heights or (entry and (entry.score or entry.image is not None)):
                continue
            if len(image) > limits.IMAGE_MAX_BYTES:
                raise Rejected("oversized")
            if Subject.decode(subject).image_digest != digest_of(image):
                raise Rejected("wrong image")
            if (
                pool.requests[peer] - bool(entry and entry.owner == peer) >= limits.PEER_PENDING_MAX_REQUESTS
                or pool.image_bytes[peer] + len(image) > limits.PEER_PENDING_MAX_BYTES
            ):
                raise Rejected("over quota")
            entry = entry or pool.add(subject, key, peer, now, now)
            entry.expires_at = now + limits.PENDING_LIFETIME_MS
            pool.give_image(entry, peer, image)

    def unscored(self, count: int) -> list[tuple[bytes, bytes]]:
        return [(entry.subject, entry.image or b"") for entry in islice(self.pool.unscored.values(), count)]

    def scored(self, now: int, model_digest: bytes, predictions: dict[bytes, bytes]) -> None:
        entries = []
        for subject, prediction in predictions.items():
            entry = self.pool.unscored.pop(subject, None)
            if entry:
                entry.score, entry.resend_at, entry.resends = (
                    (model_digest, prediction),
                    now + limits.RESEND_MS,
                    0,
                )
                entries.append(entry)
                if not entry.is_own:
                    self.pool.drop_image(entry)
        self._send_images(self._signer.others, entries)
        self._vote(now, entries)

    def withdraw(self, subject: bytes) -> bool:
        entry = self.pool.unscored.get(subject)
        if entry is None or not entry.is_own:
            return False
        self.pool.remove(entry)
        return True

    def on_votes(self, now: int, peer: str, batches: Sequence[SignedBatch]) -> None:
        pool, decided = self.pool, self.chain.window.heights
        sender = self.chain.committee.index[peer]
        self._skipped_until.pop(sender, None)
        for batch in batches:
            self.chain.check_batch(batch)
        # A vote that comes after its decision is not worth checking a signature for.
        wanted = [
            batch
            for batch in batches
            if any(subject in pool.entries or key_of(subject) not in decided for subject in batch.predictions)
        ]
        for batch in wanted:
            self._signer.check_votes(batch)
        unknown = {
            (each, batch.voter) for batch in wanted for each in batch.predictions if each not in pool.entries
        }
        backing = Counter(subject for subject, _ in unknown)
        refused = False
        for batch in wanted:
            for subject in batch.predictions:
                entry = pool.entries.get(subject)
                if entry is None:
                    key, is_proven = key_of(subject), self.chain.has_quorum(backing[subject])
                    if key in decided or not (is_proven or batch.voter == sender):
                        continue
                    # A quorum of votes has room of its own, so a full quota cannot keep it from the leader.
                    if pool.requests[peer] >= limits.PEER_PENDING_MAX_REQUESTS * (2 if is_proven else 1):
                        refused = True
                        continue
                    Subject.decode(subject)
                    entry = pool.add(subject, key, peer, now, now + limits.PENDING_LIFETIME_MS)
                self._count(now, entry, batch)
        if refused:
            raise Rejected("over quota")

    def proposable(self, now: int, expected: Collection[int]) -> list[PendingRequest]:
        """Those with a quorum of votes, and either every expected voter's or no time left to wait."""
        awaited = {voter for voter in expected if self._skipped_until.get(voter, 0) <= now}
        chosen = []
        for entry in list(self.pool.ready.values()):
            self._drop_expired_votes(entry)
            if entry.subject not in self.pool.ready:
                continue
            if not awaited <= entry.votes.keys():
                if now < entry.ready_at + limits.VOTE_WINDOW_MS:
                    continue
                # A hung voter then delays one request in a while, and not every one.
                for voter in awaited - entry.votes.keys():
                    self._skipped_until[voter] = now + limits.ABSENT_VOTER_SKIPPED_MS
            chosen.append(entry)
        return chosen

    def follow(self, leaders: tuple[str, ...]) -> None:
        """Hand the votes that are waiting to whoever has just become a leader."""
        if leaders != self._leaders:
            new = [leader for leader in leaders if leader not in self._leaders]
            self._leaders = leaders
            self._send_votes(new, self._own_batches(self.pool.entries.values()))
            self._forward(new, self.pool.ready.values())

    def resend_to(self, peer: str) -> None:
        """Send what a peer missed while its link was down."""
        self._send_missing_images(peer, self.pool.entries.values())
        if peer in self._leaders:
            self._send_votes([peer], self._own_batches(self.pool.entries.values()))

    def sweep(self, now: int, reachable: Collection[str], proposed: Collection[bytes]) -> None:
        """Drop what has expired, and send again what has waited, unless its key is in the proposal."""
        due: list[PendingRequest] = []
        image_bytes = 0
        for entry in list(self.pool.entries.values()):
            if now >= entry.expires_at:
                self.pool.remove(entry)
            elif entry.key in proposed:
                entry.resend_at = max(entry.resend_at, now + limits.RESEND_MS)
            elif (
                now >= entry.resend_at
                and len(due) < limits.RESEND_MAX_REQUESTS
                and image_bytes < limits.RESEND_MAX_IMAGE_BYTES
            ):
                self._drop_expired_votes(entry)
                entry.resends += 1
                entry.resend_at = now + min(limits.RESEND_MS << min(entry.resends, 8), limits.RESEND_MAX_MS)
                image_bytes += len(entry.image or b"") if entry.is_own else 0
                due.append(entry)
        if not due:
            return
        self._vote(now, [entry for entry in due if self._signer.voter not in entry.votes])
        self._send_votes(self._signer.others, self._own_batches(due))
        self._forward(self._leaders, [entry for entry in due if entry.subject in self.pool.ready])
        overdue = [entry for entry in due if entry.is_own and entry.resends > _RESENDS_BEFORE_IMAGES]
        for peer in self._signer.others if overdue else ():
            if peer in reachable:
                self._send_missing_images(peer, overdue)

    def begin_epoch(self, now: int, classes_changed: bool) -> None:
        """Votes die with their epoch, and predictions with their classes."""
        pool = self.pool
        pool.ready.clear()
        self._skipped_until.clear()
        for entry in pool.entries.values():
            entry.votes.clear()
            entry.resend_at, entry.resends = now + limits.RESEND_MS, _RESENDS_BEFORE_IMAGES
            if classes_changed:
                entry.score = None
                if entry.image is not None:
                    pool.unscored[entry.subject] = entry
        self._leaders = ()
        self._vote(now, pool.entries.values())

    def _count(self, now: int, entry: PendingRequest, batch: SignedBatch) -> None:
        known = entry.votes.get(batch.voter)
        if known is None or known.height < batch.height:
            entry.votes[batch.voter] = batch
            if self.chain.has_quorum(len(entry.votes)) and entry.subject not in self.pool.ready:
                entry.ready_at, entry.resend_at = now, min(entry.resend_at, now + limits.RESEND_MS)
                self.pool.ready[entry.subject] = entry

    def _drop_expired_votes(self, entry: PendingRequest) -> None:
        floor = self.chain.window.floor
        for voter in [voter for voter, batch in entry.votes.items() if batch.height < floor]:
            del entry.votes[voter]
            if not self.chain.has_quorum(len(entry.votes)):
                self.pool.ready.pop(entry.subject, None)

    def _vote(self, now: int, entries: Iterable[PendingRequest]) -> None:
        if self._signer.voter is None:
            return
        by_model: dict[bytes, dict[bytes, bytes]] = {}
        for entry in entries:
            if entry.score:
                by_model.setdefault(entry.score[0], {})[entry.subject] = entry.score[1]
        batches = [
            self._signer.sign_votes(self.chain.height, model_digest, part)
            for model_digest, predictions in by_model.items()
            for part in split_votes(predictions)
        ]
        for batch in batches:
            for subject in batch.predictions:
                self._count(now, self.pool.entries[subject], batch)
        self._send_votes(self._leaders, batches)

    def _own_batches(self, entries: Iterable[PendingRequest]) -> list[SignedBatch]:
        voter, floor = self._signer.voter, self.chain.window.floor
        if voter is None:
            return []
        batches = dict.fromkeys(entry.votes[voter] for entry in entries if voter in entry.votes)
        return [batch for batch in batches if batch.height >= floor]

    def _forward(self, leaders: Sequence[str], entries: Iterable[PendingRequest]) -> None:
        """A liar may have sent its vote here alone, and a leader must not be blamed for lacking it."""
        if leaders:
            floor = self.chain.window.floor
            _, batches = fill_block(entries, limits.RESEND_MAX_REQUESTS)
            self._send_votes(leaders, [batch for batch in batches if batch.height >= floor])

    def _send_votes(self, peers: Sequence[str], batches: Sequence[SignedBatch]) -> None:
        for start in range(0, len(batches) if peers else 0, limits.BLOCK_MAX_BATCHES):
            bundle = wire.VoteBundle(
                batches=[each.write() for each in batches[start : start + limits.BLOCK_MAX_BATCHES]]
            )
            self._buffer.send(peers, wire.ConsensusMessage(votes=bundle))

    def _send_missing_images(self, peer: str, entries: Iterable[PendingRequest]) -> None:
        voter = self.chain.committee.index[peer]
        self._send_images([peer], [entry for entry in entries if voter not in entry.votes])

    def _send_images(self, peers: Sequence[str], entries: Iterable[PendingRequest]) -> None:
        """Only images that this node is the origin of, and has seen to decode."""
        messages: list[wire.ConsensusMessage] = []
        count = size = 0
        for entry in entries if peers else ():
            if entry.is_own and entry.score and entry.image is not None:
                count, size = count + 1, size + len(entry.image)
                if not messages or count > limits.BLOCK_MAX_REQUESTS or size > limits.RESEND_MAX_IMAGE_BYTES:
                    messages.append(
                        wire.ConsensusMessage(requests=wire.VoteRequests(height=self.chain.height))
                    )
                    count, size = 1, len(entry.image)
                messages[-1].requests.subjects.append(entry.subject)
                messages[-1].requests.images.append(entry.image)
        for message in messages:
            self._buffer.send(peers, message)
