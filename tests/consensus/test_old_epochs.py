"""Keys that were a quorum in an earlier epoch must prove nothing about the present."""

import pytest

from edgenode.consensus import Verifier
from edgenode.errors import CertificateError
from edgenode.inference.options import resolve
from edgenode.inference.request import Request
from edgenode.tasks.classification import Classification
from edgenode.wire import consensus_pb2 as wire
from edgenode.wire import node_pb2
from tests.consensus.known_faults import known_fault, promise
from tests.consensus.old_epochs import admit, founders_fork, four_voters
from tests.consensus.replica_group import encode


def is_refused(check, *arguments):
    try:
        check(*arguments)
    except CertificateError:
        return True
    return False


@known_fault
@pytest.mark.parametrize("blocks", [1, 2], ids=["in place of its last block", "after its last block"])
def test_a_certificate_that_contradicts_the_end_of_its_epoch_is_refused(blocks):
    group, epochs = four_voters()
    verifier = Verifier(epochs[:1])
    assert verifier.follow([block.proof for block in group.decided[2]]) == epochs[1:]
    forged = founders_fork(*map(str, range(blocks))).certificates(0)[-1]
    promise(is_refused(verifier.verify, forged), "a block that epoch 0 never had was accepted")


@known_fault
def test_a_new_request_is_not_answered_from_an_earlier_epoch():
    _, epochs = four_voters()
    request = Request(resolve(mode="consensus"), 0, "today")
    request.set_image(b"today", b"original")
    reply = node_pb2.Reply(certificates=founders_fork("today").certificates(0))
    promise(
        is_refused(request.options.mode.read_reply, reply, [request], Classification(), Verifier(epochs)),
        "one old key answered for four voters",
    )


@known_fault
def test_a_newcomer_ends_on_the_history_that_admitted_it():
    group, _ = four_voters()
    admit(group, "node-4")
    newcomer = group.replicas[4]
    forged = [wire.StoredBlock.FromString(each.stored).certified for each in founders_fork("x").decided[0]]
    newcomer.receive(group.now, "node-0", encode(blocks=wire.CertifiedBlocks(blocks=forged, height=2)))
    group.passes = lambda sender, receiver, _: sender != 0 or receiver != 4
    group.wait(60_000)
    promise(not group.certificates(4), "the newcomer recorded a decision of the founder's fork")
    promise(newcomer.chain.head == group.replicas[2].chain.head, "the newcomer never caught up")
