"""Rebuilds a replica at start. A node that cannot trust its ledger follows the others but never signs."""

import os
from dataclasses import dataclass
from pathlib import Path

from edgenode.consensus.certificates import Verifier
from edgenode.consensus.chain import ProtocolParameters
from edgenode.consensus.effects import Evidence
from edgenode.consensus.replica import Replica, SavedState
from edgenode.consensus.signer import SigningIdentity
from edgenode.errors import ClusterError
from edgenode.limits import LEDGER_ROOM_MIN_BYTES, VOLATILE_HISTORY_MAX_BYTES
from edgenode.membership import Membership
from edgenode.voting.ledger import DAMAGE, Ledger


@dataclass(frozen=True)
class Recovered:
    """A replica as it was rebuilt, with the ledger that it goes on writing to."""

    ledger: Ledger
    replica: Replica
    evidence: list[Evidence]


def recover(
    folder: Path,
    founding: Membership,
    known: Membership,
    identity: SigningIdentity,
    verifier: Verifier,
    history_max_bytes: int,
) -> Recovered:
    """Rebuilds a replica from the ledger, and gives `verifier` the stored epochs. It waits for the disk."""
    try:
        ledger = Ledger.open(folder, founding, history_max_bytes)
        try:
            verifier.follow(ledger.proofs(0))
            return Recovered(
                ledger,
                Replica(founding, identity, ledger.load(), ProtocolParameters(), known),
                ledger.evidence(),
            )
        except BaseException:
            ledger.close()
            raise
    except ClusterError as error:
        return follower(founding, known, identity, str(error).rstrip("."))
    except DAMAGE as error:
        return follower(
            founding,
            known,
            identity,
            f"its ledger is damaged ({error}): remove the node and let it join again",
        )


def follower(founding: Membership, known: Membership, identity: SigningIdentity, refusal: str) -> Recovered:
    """It catches up in memory, so it still learns of new members and can still be an origin."""
    ledger = Ledger.volatile(founding, VOLATILE_HISTORY_MAX_BYTES)
    return Recovered(
        ledger, Replica(founding, identity, SavedState(refusal=refusal), ProtocolParameters(), known), []
    )


def has_room(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    return disk.f_bavail * disk.f_frsize >= LEDGER_ROOM_MIN_BYTES and not disk.f_flag & os.ST_RDONLY
