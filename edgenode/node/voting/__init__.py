"""Runs the consensus core on a real clock and disk. The daemon supplies the network and the model."""

from edgenode.consensus.archive import Entry
from edgenode.node.voting.calls import Request
from edgenode.node.voting.ledger import create_ledger
from edgenode.node.voting.status import Status
from edgenode.node.voting.voter import Voter

__all__ = ["Entry", "Request", "Status", "Voter", "create_ledger"]
