"""What is voted on, and what a vote says.

A subject is the original's digest, the rule's length and name, the image's digest and the request's id.
Votes count together only on one subject. The last two parts make the key, which is decided once.

The cluster's task writes a prediction, and the subject's rule reads it. An empty one abstains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

from edgenode import limits
from edgenode.consensus.committee import Rejected
from edgenode.errors import ImageError, UsageError
from edgenode.fusion.decision_rules import RULES, Vote
from edgenode.wire import consensus_pb2 as wire

KEY_BYTES = 16

_BATCH_FIELDS_BYTES = 64
_VOTE_FRAMING_BYTES = 5


class Subject(NamedTuple):
    """What a vote is about: one request for one image, under one rule."""

    request_id: str
    image_digest: bytes
    original_digest: bytes
    rule: str

    def encode(self) -> bytes:
        rule = self.rule.encode()
        return self.original_digest + bytes([len(rule)]) + rule + self.image_digest + self.request_id.encode()

    @classmethod
    def decode(cls, subject: bytes) -> "Subject":
        try:
            end = 33 + subject[32]
            rule, request_id = subject[33:end].decode(), subject[end + 32 :].decode()
        except (IndexError, UnicodeDecodeError):
            raise Rejected("malformed request") from None
        if rule not in RULES or not 0 < len(request_id) <= limits.REQUEST_ID_MAX_CHARACTERS:
            raise Rejected("malformed request")
        return cls(request_id, subject[end : end + 32], subject[:32], rule)


class VoteRequest(NamedTuple):
    """One image that a caller asks the voters to decide."""

    request_id: str
    image: bytes
    # SHA-256 of the photo before the sender shrank it. Empty means that `image` is the original.
    original_digest: bytes
    rule: str


def check_request_id(request_id: str) -> None:
    is_text = isinstance(request_id, str) and request_id.isprintable()
    if not is_text or not 0 < len(request_id) <= limits.REQUEST_ID_MAX_CHARACTERS:
        raise UsageError(f"A request id has 1 to {limits.REQUEST_ID_MAX_CHARACTERS} printable characters.")


def subject_of(request: VoteRequest) -> bytes:
    request_id, image, original_digest, rule = request
    if rule not in RULES:
        raise UsageError(f"{rule!r} is not a consensus rule: use one of {', '.join(RULES)}.")
    check_request_id(request_id)
    if len(original_digest) not in (0, 32):
        raise UsageError("The original's digest must be a SHA-256, of 32 bytes.")
    limits.check_bytes(len(image), limits.IMAGE_MAX_BYTES, "The image", ImageError)
    digest = sha256(image).digest()
    return Subject(request_id, digest, original_digest or digest, rule).encode()


def key_of(subject: bytes) -> bytes:
    """Half a digest is enough: a sender who finds a collision only blocks a request of its own."""
    rule_size = subject[32] if len(subject) > 32 else 0
    return sha256(subject[33 + rule_size :]).digest()[:KEY_BYTES]


@dataclass(eq=False, slots=True)
class SignedBatch:
    """One voter's votes under one signature. They travel and enter blocks together."""

    content: bytes
    signature: bytes
    epoch: int
    height: int
    voter: int
    predictions: dict[bytes, bytes]

    @classmethod
    def read(cls, signed: wire.SignedVotes) -> "SignedBatch":
        content = signed.batch
        if len(content) > limits.VOTE_BATCH_MAX_BYTES:
            raise Rejected("oversized")
        batch = wire.VoteBatch.FromString(content)
        if len(batch.subjects) != len(batch.predictions):
            raise Rejected("malformed votes")
        predictions = dict(zip(batch.subjects, batch.predictions, strict=True))
        return cls(content, signed.signature, batch.epoch, batch.height, batch.voter, predictions)

    def write(self) -> wire.SignedVotes:
        return wire.SignedVotes(batch=self.content, signature=self.signature)


def split_votes(predictions: dict[bytes, bytes]) -> Iterator[dict[bytes, bytes]]:
    """Parts that each fit in one batch."""
    part: dict[bytes, bytes] = {}
    size = _BATCH_FIELDS_BYTES
    for subject, prediction in predictions.items():
        cost = len(subject) + len(prediction) + _VOTE_FRAMING_BYTES
        if size + cost > limits.VOTE_BATCH_MAX_BYTES:
            yield part
            part, size = {}, _BATCH_FIELDS_BYTES
        part[subject] = prediction
        size += cost
    if part:
        yield part


def count_votes(
    subjects: Sequence[bytes], batches: Sequence[SignedBatch], classes: int
) -> dict[bytes, dict[int, Vote]]:
    """For each subject, each voter's first vote, in the order of the voters."""
    readers = {subject: RULES[Subject.decode(subject).rule].read_vote for subject in subjects}
    counted: dict[bytes, dict[int, Vote]] = {subject: {} for subject in subjects}
    for batch in sorted(batches, key=lambda batch: batch.voter):
        voter = batch.voter
        for subject, prediction in batch.predictions.items():
            votes = counted.get(subject)
            if votes is not None and voter not in votes:
                votes[voter] = readers[subject](prediction, classes)
    return counted
