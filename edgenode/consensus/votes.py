"""What is voted on, and what a vote says.

A subject is the original's digest, the rule's length and name, the image's digest and the request's id.
Votes count together only on one subject. The last two parts make the key, which is decided once.

A prediction is pairs of 16-bit class and probability, likeliest first. An empty one abstains.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

from edgenode.consensus.committee import Rejected
from edgenode.fusion.decision_rules import ONE, RULES, Vote
from edgenode.limits import REQUEST_ID_MAX_CHARACTERS, VOTE_BATCH_MAX_BYTES, VOTE_TOP_CLASSES
from edgenode.wire import consensus_pb2 as wire

KEY_BYTES = 16

_PAIRS = {4 * count: struct.Struct(f">{2 * count}H") for count in range(VOTE_TOP_CLASSES + 1)}
_BATCH_FIELDS_BYTES = 64
_VOTE_FRAMING_BYTES = 5


class Subject(NamedTuple):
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
        if rule not in RULES or not 0 < len(request_id) <= REQUEST_ID_MAX_CHARACTERS:
            raise Rejected("malformed request")
        return cls(request_id, subject[end : end + 32], subject[:32], rule)


def key_of(subject: bytes) -> bytes:
    """Half a digest is enough: a sender who finds a collision only blocks a request of its own."""
    rule_size = subject[32] if len(subject) > 32 else 0
    return sha256(subject[33 + rule_size :]).digest()[:KEY_BYTES]


def pack_pairs(pairs: Sequence[tuple[int, int]]) -> bytes:
    return _PAIRS[4 * len(pairs)].pack(*[value for pair in pairs for value in pair])


def unpack_pairs(packed: bytes) -> Vote:
    layout = _PAIRS.get(len(packed))
    values = iter(layout.unpack(packed) if layout else ())
    return dict(zip(values, values, strict=True))


def read_prediction(prediction: bytes, classes: int) -> Vote:
    """Empty for an abstention, which is what a prediction in the wrong form counts as."""
    vote = unpack_pairs(prediction)
    if not vote or 4 * len(vote) != len(prediction) or max(vote) >= classes:
        return {}
    shares = list(vote.values())
    return vote if sum(shares) <= ONE and shares[0] == max(shares) else {}


@dataclass(eq=False, slots=True)
class SignedBatch:
    """Votes under one signature. They travel and enter blocks together."""

    content: bytes
    signature: bytes
    epoch: int
    height: int
    voter: int
    predictions: dict[bytes, bytes]

    @classmethod
    def read(cls, signed: wire.SignedVotes) -> "SignedBatch":
        content = signed.batch
        if len(content) > VOTE_BATCH_MAX_BYTES:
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
        if size + cost > VOTE_BATCH_MAX_BYTES:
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
    counted: dict[bytes, dict[int, Vote]] = {subject: {} for subject in subjects}
    for batch in sorted(batches, key=lambda batch: batch.voter):
        voter = batch.voter
        for subject, prediction in batch.predictions.items():
            votes = counted.get(subject)
            if votes is not None and voter not in votes:
                votes[voter] = read_prediction(prediction, classes)
    return counted
