"""One image that a member asks about, and what each honest model makes of it."""

from dataclasses import dataclass, field

from edgenode.consensus.blocks import digest_of
from edgenode.consensus.collector import OwnRequest
from edgenode.consensus.requests import Subject, key_of
from edgenode.fusion.decision_rules import pack_pairs


@dataclass(eq=False)
class Request:
    id: str
    rule: str
    requester: str
    lie: str
    # Each honest node's label, or None where its model fails.
    labels: dict
    # The origins that the requester has signed for, and the latest epoch that it knew of when it first did.
    origins: list = field(default_factory=list)
    epoch: int = 0
    is_answered: bool = False
    heights: list = field(default_factory=list)
    # Set if it is asked in the calm, when nothing excuses a late answer or a vote left out.
    deadline: int | None = None

    @property
    def image(self):
        return self.id.encode()

    @property
    def subject(self):
        return Subject(self.id, digest_of(self.image), digest_of(self.image), self.rule, self.requester)

    @property
    def own(self):
        return as_own(self.subject, self.image)

    def prediction(self, name, classes):
        if self.labels[name] is None:
            return b""
        best = classes.index(self.labels[name])
        return pack_pairs([(best, 30_000), ((best + 1) % len(classes), 25_000)])


def as_own(subject, image):
    return OwnRequest(subject.encode(), key_of(subject.encode()), image)
