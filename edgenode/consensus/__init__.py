"""QoI-BFT, with no socket, disk, clock or randomness: events go in and effects come out.

A client needs only what is exported here. A node runs `replica.Replica`.
"""

from edgenode.consensus.blocks import VERSION
from edgenode.consensus.certificates import Decision, UnknownEpochError, Verifier, follow_epochs
from edgenode.consensus.committee import crashes_tolerated, liars_tolerated, quorum_size

__all__ = [
    "VERSION",
    "Decision",
    "UnknownEpochError",
    "Verifier",
    "crashes_tolerated",
    "follow_epochs",
    "liars_tolerated",
    "quorum_size",
]
