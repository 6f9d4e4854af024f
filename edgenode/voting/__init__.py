"""Runs the consensus core on a real clock and disk. The daemon supplies the network and the model."""

from edgenode.consensus.archive import DecisionRecord
from edgenode.voting.calls import VoteRequest
from edgenode.voting.ledger import create_ledger
from edgenode.voting.status import VoterStatus
from edgenode.voting.voter import Voter

__all__ = ["DecisionRecord", "VoteRequest", "Voter", "VoterStatus", "create_ledger"]
