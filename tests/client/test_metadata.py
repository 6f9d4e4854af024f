"""A photo's metadata stays with whoever has the file."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgenode import Client
from edgenode.client.session import Session
from edgenode.client.verify import verify_results
from edgenode.cluster import rpc
from edgenode.wire import node_pb2 as wire
from tests.images.files import SECRET, reddish, tagged
from tests.scripted_nodes import scripted_nodes

FILES = [
    tagged(reddish(64, 48)),
    tagged(reddish(640, 480), orientation=8),
    tagged(reddish(150, 100), "PNG"),
    tagged(reddish(400, 300), "PPM"),
]


def ask_directly(folder, images, mode, **fields):
    session = Session(folder)
    options = {"mode": mode, "top": 1, **({"threshold": 1.0} if mode == "cascade" else {})}
    query = wire.Query(options=options, images=images, timeout_ms=60_000, **fields)
    (message,) = rpc.CLASSIFY.on(session.channel("node-0"))(iter([wire.Queries(queries=[query])]))
    session.close()
    return message.replies[0]


def test_a_client_sends_its_origin_no_metadata(tmp_path):
    with scripted_nodes(tmp_path, 1) as (folder, (node,)), Client(folder.path) as client:
        for file in FILES:
            with ThreadPoolExecutor() as pool:
                answer = pool.submit(client.classify, file, mode="local", timeout=60)
                (query,) = node.receive().queries
                node.answer(query)
            assert answer.result().label == "red" and SECRET not in query.images[0]


@pytest.mark.parametrize("file", FILES, ids=range(len(FILES)))
def test_a_certificate_names_the_original_and_a_retry_finds_it(four_nodes, file):
    request_id = f"tagged-{FILES.index(file)}"
    with Client(four_nodes) as new, Client(four_nodes) as used:
        used.classify(file, timeout=60)
        first, again = (
            each.classify(file, mode="consensus", request_id=request_id, timeout=60) for each in (new, used)
        )
    assert (first.label, first.height) == ("red", again.height)
    (check,) = verify_results(json.dumps(first.to_json()), four_nodes / "cluster.json", file)
    assert check.image == "original"


@pytest.mark.parametrize("mode", ["ensemble", "imsp", "cascade"])
@pytest.mark.parametrize(
    "claim", [{}, {"reduced_for": {"short_side": 224}}], ids=["as it is", "said to be reduced"]
)
def test_an_origin_makes_plain_what_a_caller_did_not(four_nodes, mode, claim):
    """Peers give up on anything else, and would be missing."""
    reply = ask_directly(four_nodes, [*FILES, FILES[0][:300]], mode, **claim)
    assert (reply.top_labels[:4], reply.node_counts[:4], reply.missing) == (["red"] * 4, [4] * 4, [])
    assert list(reply.failures) == [4]


def test_an_origin_puts_no_file_with_metadata_to_a_vote(four_nodes):
    reply = ask_directly(four_nodes, FILES[:1], "consensus", request_ids=["raw"], authorization=b"unchecked")
    assert "a JPEG without metadata" in reply.failure.message
