"""Keys that were a quorum in an earlier epoch must prove nothing about the present."""

from dataclasses import replace

import pytest

from edgenode import limits
from edgenode.consensus import Verifier, archive, follow_epochs
from edgenode.consensus.blocks import digest_of
from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import COMMIT, Rejected
from edgenode.errors import CertificateError
from edgenode.inference.options import resolve
from edgenode.inference.request import Request
from edgenode.tasks.classification import Classification
from edgenode.wire import consensus_pb2 as wire
from edgenode.wire import node_pb2
from tests.consensus import clusters
from tests.consensus.old_epochs import admit, founders_fork, four_voters
from tests.consensus.replica_group import ReplicaGroup, request_group


def proofs_of(group):
    return [block.proof for block in group.decided[0] if block.proof]


def forged_end(following):
    """The founder's fork, which goes on to order the list that really followed epoch 0."""
    fork = founders_fork("forged")
    fork.replicas[0].submit_change(fork.now, following.signed, fork.now + 60_000)
    fork.settle()
    return fork


def new_request(request_id=None, epoch=0):
    request = Request(resolve(mode="consensus"), 0, request_id, requester="client-0", epoch=epoch)
    request.set_image(request.request_id.encode(), b"original")
    return request


def label_from(certificates, request, epochs):
    reply = node_pb2.Reply(certificates=certificates)
    (result,) = request.options.mode.read_reply(reply, [request], Classification(), Verifier(epochs))
    return result.label


@pytest.mark.parametrize("blocks", [1, 2], ids=["in place of its last block", "after its last block"])
def test_a_certificate_that_contradicts_the_end_of_its_epoch_is_refused(blocks):
    group, epochs = four_voters()
    verifier, forged = Verifier(epochs[:1]), founders_fork(*map(str, range(blocks))).certificates(0)[-1]
    assert verifier.verify(forged).label == "fog"
    assert verifier.follow(proofs_of(group)) == epochs[1:]
    with pytest.raises(CertificateError, match="epoch 0 ended with another block, at height 1"):
        verifier.verify(forged)


def test_a_decision_in_the_last_block_of_an_epoch_still_verifies():
    group = ReplicaGroup()
    following = clusters.amended(group.membership, remove="node-3")
    group.replicas[0].submit_change(0, following.signed, 1000)
    group.deliver(1, [0], sealed=group.seal(1, group.tally(request_group(1, "last"))))
    verifier = Verifier([group.membership])
    assert verifier.follow(proofs_of(group)) == [following]
    decision = verifier.verify(group.certificates(0)[0])
    assert decision.height == verifier.latest.previous_end.height and verifier.is_vouched(decision)


@pytest.mark.parametrize(
    ("request_id", "reason"),
    [(None, "ended before the request was made"), ("today", "too few of today's voters")],
)
def test_a_new_request_is_not_answered_from_an_earlier_epoch(request_id, reason):
    """The client has the lists but not where their epochs ended, so the forgery contradicts nothing."""
    epochs = [replace(each, previous_end=None) for each in four_voters()[1]]
    request = new_request(request_id, epoch=3)
    forged = founders_fork(request.request_id).certificates(0)
    with pytest.raises(CertificateError, match=reason):
        label_from(forged, request, epochs)


def test_a_retry_is_answered_from_an_earlier_epoch_if_enough_of_todays_voters_signed():
    group, epochs = four_voters()
    group.submit(1, "retried")
    epochs.append(admit(group, "node-4"))
    assert label_from(group.certificates(1), new_request("retried", epoch=4), epochs) == "fire"


def test_a_forged_end_of_epoch_0_is_refused_when_the_next_proof_names_another():
    group, epochs = four_voters()
    forged = [*proofs_of(forged_end(epochs[1])), *proofs_of(group)[1:]]
    assert follow_epochs(epochs[0], forged[:1]) == epochs[1:2]
    verifier = Verifier(epochs[:1])
    with pytest.raises(CertificateError, match="not the one that the next names"):
        verifier.follow(forged)
    assert verifier.latest == epochs[0]

    snapshot = group.disk(0).snapshot(0)
    snapshot.proofs[:] = forged
    with pytest.raises(Rejected, match="bad epoch proof"):
        Chain.restore(epochs[0], group.parameters, snapshot)


def test_a_forged_end_of_epoch_0_is_refused_when_the_checkpoint_names_another():
    group = ReplicaGroup(2, membership=clusters.founding(1))
    following = admit(group, "node-1")
    group.submit(1, "a")
    snapshot = group.disk(0).snapshot(0)
    assert Chain.restore(group.membership, group.parameters, snapshot).height == 3
    snapshot.proofs[:] = proofs_of(forged_end(following))
    with pytest.raises(Rejected, match="wrong snapshot"):
        Chain.restore(group.membership, group.parameters, snapshot)


def send_blocks(group, epochs):
    blocks = [wire.StoredBlock.FromString(each.stored).certified for each in founders_fork("x").decided[0]]
    group.deliver(0, [4], blocks={"blocks": blocks, "height": 2})


def send_proposal(group, epochs):
    (decided,) = founders_fork("x").decided[0]
    certified = wire.StoredBlock.FromString(decided.stored).certified
    group.deliver(0, [4], proposal={"height": 1, "block": certified.block})
    digest = digest_of(certified.block.header)
    group.deliver(0, [4], relay={"phase": COMMIT, "height": 1, "digest": digest, "quorum": certified.commits})


def send_snapshot(group, fork):
    group.deliver(0, [4], heartbeat={"height": 100})
    group.wait(limits.FETCH_GRACE_MS)
    query = next(each for sender, _, each in group.messages("fetch") if sender == 4)
    for message in archive.answer(fork.disk(0, blocks_kept=0), query):
        group.replicas[4].receive(group.now, "node-0", message)


def send_snapshot_of_epoch_0(group, epochs):
    send_snapshot(group, founders_fork("x"))


def send_snapshot_of_epoch_1(group, epochs):
    send_snapshot(group, forged_end(epochs[1]))


@pytest.mark.parametrize(
    "mislead", [send_blocks, send_proposal, send_snapshot_of_epoch_0, send_snapshot_of_epoch_1]
)
def test_a_newcomer_ends_on_the_history_that_admitted_it(mislead):
    group, epochs = four_voters()
    group.restart(4, known=admit(group, "node-4"))
    newcomer = group.replicas[4]
    mislead(group, epochs)
    group.settle()
    assert newcomer.chain.height == 1 and set(newcomer.rejections) == {"old epoch"}
    group.passes = lambda sender, receiver, _: sender != 0 or receiver != 4
    group.wait(60_000)
    assert newcomer.chain.head == group.replicas[2].chain.head
    assert not group.certificates(4)
    assert newcomer.signer.voter == 4


def test_a_newcomer_does_not_keep_padding_inside_a_change():
    group, _ = four_voters()
    group.restart(4, known=admit(group, "node-4"))
    snapshot = group.disk(3).snapshot(0)
    proof = wire.EpochProof.FromString(snapshot.proofs[0])
    # An unknown field of the SignedConfiguration, which the admin's signature does not cover.
    proof.change += b"\x7a" + wire.BlockBody(change=bytes(30 * limits.MIB)).SerializeToString()[1:]
    snapshot.proofs[0] = proof.SerializeToString()
    padded = group.disk(3)
    padded.snapshot = lambda _: snapshot

    group.deliver(3, [4], heartbeat={"height": 100})
    group.wait(100)
    for chunk in archive.answer(padded, wire.BlockQuery(height=1, snapshot=True)):
        group.replicas[4].receive(group.now, "node-3", chunk)
    group.settle()
    assert sum(map(len, group.disk(4).proofs)) < limits.MIB
