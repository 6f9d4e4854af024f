"""Watches the honest hosts and holds them to the promises, with arithmetic of its own."""

from collections import Counter

from edgenode.consensus import Verifier
from edgenode.consensus.blocks import Header, digest_of
from edgenode.consensus.certificates import describe
from edgenode.consensus.effects import Evidence, Installed
from edgenode.wire import consensus_pb2 as wire


def liars_allowed(size):
    return (size - 1) // 3


def votes_needed(size):
    return (size + liars_allowed(size)) // 2 + 1


def require(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


class Referee:
    def __init__(self, world):
        self.world = world
        self.verifier = Verifier([world.founding], world.parameters.verify)
        self.headers, self.promises, self.decided = {}, {}, []
        self.seen = Counter()

    def on_sent(self, name, message):
        parsed = wire.ConsensusMessage.FromString(message)
        match parsed.WhichOneof("kind"):
            case "statement":
                said = parsed.statement
            case "proposal":
                said = parsed.proposal.prepare
            case "view_change":
                said = parsed.view_change.statement
            case "relay":
                return self.on_relayed(name, parsed.relay)
            case _:
                return None
        return self.on_promise(name, said.height, said.view, said.phase, (said.digest, said.prepared_view))

    def on_relayed(self, name, relay):
        if self.world.by_name[name][0].replica.signer.voter in relay.quorum.voters:
            self.on_promise(name, relay.height, relay.quorum.view, relay.phase, (relay.digest, 0))

    def on_promise(self, name, height, view, phase, content):
        first = self.promises.setdefault((name, height, view, phase), content)
        require(first == content, f"safety: honest {name} signed twice at height {height}")

    def on_record(self, name, record):
        if isinstance(record, Installed):
            self.seen["snapshots installed"] += 1
            self.on_header(name, record.snapshot.checkpoint.certified.header)
        elif isinstance(record, Evidence):
            self.seen["liars caught signing twice"] += 1
            require(record.node in self.world.liars, f"safety: {name} accuses honest {record.node}")
        else:
            require(False, f"safety: honest {name} found that it signed something its disk does not know")

    def on_header(self, name, header):
        height = Header.decode(header).height
        first = self.headers.setdefault(height, header)
        require(first == header, f"safety: {name} decided another block at height {height}")

    def on_decided(self, name, decided):
        certified = wire.CertifiedHeader.FromString(decided.certified)
        header = Header.decode(certified.header)
        is_new = header.height not in self.headers
        self.on_header(name, certified.header)
        if not is_new:
            return
        require(not self.world.lacks_quorum, "safety: a block was decided without a quorum")
        self.seen["blocks"] += 1
        self.seen["blocks decided after a view change"] += certified.commits.view > 0
        for leaf in decided.decisions:
            self.check_decision(describe(self.verifier.committee(header.epoch), header.height, leaf))
        self.seen["membership changes"] += len(self.verifier.follow([decided.proof] if decided.proof else []))

    def check_decision(self, decision):
        request = self.world.by_id[decision.request_id]
        voters = self.verifier.committee(decision.epoch).names
        honest = [name for name in voters if name not in self.world.liars]
        labels = {request.label(name) for name in honest}
        votes = len(decision.counted) + len(decision.abstentions)
        require(votes >= votes_needed(len(voters)), f"validity: {request.id} was decided on {votes} votes")
        if len(labels) == 1 and None not in labels:
            require({decision.label} == labels, f"validity: {request.id} went against every honest voter")
        if not decision.contested:
            backed = any(request.label(name) == decision.label for name in decision.backers if name in honest)
            require(backed, f"validity: {request.id} is uncontested without an honest backer")
        # Only a request that is sent again after it has left the window may be decided again.
        remembered = (
            self.decided[-self.world.parameters.window_keys :] if request.attempts > 1 else self.decided
        )
        require(request.id not in remembered, f"exactly once: {request.id} was decided twice")
        self.decided.append(request.id)
        request.heights.append(decision.height)
        self.seen["decisions"] += 1

    def on_certificate(self, request, certificate):
        decision = self.verifier.verify(certificate)
        require(
            (decision.request_id, decision.image_digest) == (request.id, digest_of(request.image)),
            f"certificate: {request.id} was given another request's",
        )
        self.on_known(request, decision.height)

    def on_known(self, request, height):
        require(height in request.heights, f"certificate: {request.id} was not decided at height {height}")
        request.is_answered = True
