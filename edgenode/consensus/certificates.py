"""Certificates, which prove a decision to anyone who knows the cluster, and the proofs that link epochs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from edgenode.consensus.blocks import DecisionLeaf, Header, MerkleTree, check_certified, merkle_proves
from edgenode.consensus.committee import Committee, Rejected, VerifySignature, verify_ed25519
from edgenode.consensus.votes import Subject
from edgenode.errors import CertificateError, ClusterError
from edgenode.fusion.decision_rules import ONE
from edgenode.limits import CERTIFICATE_MAX_BYTES, CHECKED_HEADERS_MAX
from edgenode.membership import Membership
from edgenode.wire import consensus_pb2 as wire


@dataclass(frozen=True)
class Decision:
    """What a certificate proves: the request, its label, and which voters backed it."""

    request_id: str
    image_digest: bytes
    original_digest: bytes
    rule: str
    # None when so many voters abstained that all the rest could be liars.
    label: str | None
    confidence: float
    # The label first, then the likeliest other classes.
    top: tuple[tuple[str, float], ...]
    epoch: int
    height: int
    contested: bool
    backers: tuple[str, ...]
    # The voters whose predictions the rule was given.
    counted: tuple[str, ...]
    abstentions: tuple[str, ...]
    omissions: tuple[str, ...]


class UnknownEpochError(CertificateError):
    """The certificate may be sound, but checking it takes a membership list that is not at hand."""

    def __init__(self, epoch: int) -> None:
        super().__init__(
            f"The certificate is from epoch {epoch}, which is not known here: use a newer cluster.json."
        )
        self.epoch = epoch


def describe(committee: Committee, height: int, leaf: bytes) -> Decision:
    outcome = DecisionLeaf.decode(leaf)
    classes = committee.membership.classes
    if any(each >= len(classes) for each, _ in outcome.top):
        raise Rejected("malformed decision")
    top = tuple((classes[each], share / ONE) for each, share in outcome.top)
    return Decision(
        *Subject.decode(outcome.subject),
        label=top[0][0] if top else None,
        confidence=top[0][1] if top else 0.0,
        top=top,
        epoch=committee.membership.epoch,
        height=height,
        contested=outcome.backers.bit_count() <= committee.liars,
        backers=committee.named(outcome.backers),
        counted=committee.named(outcome.counted),
        abstentions=committee.named(outcome.abstained),
        omissions=committee.named(~(outcome.counted | outcome.abstained)),
    )


def issue(certified: bytes, decisions: Sequence[bytes], tree: MerkleTree, index: int) -> bytes:
    return wire.DecisionCertificate(
        certified=certified, decision=decisions[index], index=index, path=tree.path(index)
    ).SerializeToString()


def follow_epoch(
    membership: Membership, proof: bytes, verify: VerifySignature = verify_ed25519
) -> Membership:
    """The next epoch, if the admin signed it and a quorum of this one ordered it."""
    try:
        parsed = wire.EpochProof.FromString(proof)
        header = check_certified(Committee(membership, verify), parsed.certified)
        following = membership.successor(parsed.change)
        if header.next_configuration != following.digest:
            raise Rejected("its block orders no such change")
    except (DecodeError, Rejected, ClusterError) as reason:
        cause = str(reason).rstrip(".")
        raise CertificateError(f"The proof of epoch {membership.epoch + 1} does not hold: {cause}.") from None
    return following


class Verifier:
    """Checks certificates offline. A block's signatures are checked once for all of its decisions."""

    def __init__(self, memberships: Iterable[Membership], verify: VerifySignature = verify_ed25519) -> None:
        self._verify = verify
        self._committees = {each.epoch: Committee(each, verify) for each in memberships}
        self._checked: dict[bytes, Header] = {}
        self.latest = self._committees[max(self._committees)].membership

    def committee(self, epoch: int) -> Committee:
        if epoch not in self._committees:
            raise UnknownEpochError(epoch)
        return self._committees[epoch]

    def follow(self, proofs: Iterable[bytes]) -> list[Membership]:
        """Learn newer epochs from their proofs, oldest first. Proofs of older epochs are passed over."""
        learned = []
        for proof in proofs:
            try:
                ended = Header.decode(wire.EpochProof.FromString(proof).certified.header).epoch
            except (DecodeError, Rejected):
                raise CertificateError("An epoch proof is malformed.") from None
            if ended >= self.latest.epoch:
                following = follow_epoch(self.latest, proof, self._verify)
                self._committees[following.epoch] = Committee(following, self._verify)
                self.latest = following
                learned.append(following)
        return learned

    def verify(self, certificate: bytes) -> Decision:
        """What was decided. The caller compares its request id and digests with the ones that it sent."""
        try:
            if len(certificate) > CERTIFICATE_MAX_BYTES:
                raise Rejected("oversized")
            parsed = wire.DecisionCertificate.FromString(certificate)
            header = self._header(parsed.certified)
            leaf = parsed.decision
            if not merkle_proves(header.decisions, header.decision_count, parsed.index, leaf, parsed.path):
                raise Rejected("the decision is not in the signed block")
            return describe(self.committee(header.epoch), header.height, leaf)
        except DecodeError:
            raise CertificateError("The certificate does not hold: malformed.") from None
        except Rejected as reason:
            raise CertificateError(f"The certificate does not hold: {reason}.") from None

    def _header(self, certified: bytes) -> Header:
        header = self._checked.get(certified)
        if header is None:
            parsed = wire.CertifiedHeader.FromString(certified)
            header = check_certified(self.committee(Header.decode(parsed.header).epoch), parsed)
            # Emptied in one step, which threads that share a verifier can do safely.
            if len(self._checked) >= CHECKED_HEADERS_MAX:
                self._checked.clear()
            self._checked[certified] = header
        return header
