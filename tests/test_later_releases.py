"""What only a later release knows is kept, or refused by name."""

import json
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgenode import Client, ClusterError, ModelError
from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.cluster.cluster_file import ClusterFile
from edgenode.cluster.folder import Folder
from edgenode.cluster.keys import create_member
from edgenode.images.preprocess import Geometry
from edgenode.membership import Membership, sign_invitation
from edgenode.serving.card import Card
from edgenode.wire import membership_pb2 as wire
from edgenode.wire import node_pb2

ADMIN = Ed25519PrivateKey.from_private_bytes(bytes(32))


def field_99(text):
    return b"\x9a\x06" + bytes([len(text)]) + text


def resigned(body, key=ADMIN):
    signature = key.sign(b"edgenode/v1/configuration\0" + body)
    return wire.SignedConfiguration(body=body, signature=signature).SerializeToString()


def body_of(membership):
    return wire.Configuration.FromString(wire.SignedConfiguration.FromString(membership.signed).body)


@pytest.fixture
def members(tmp_path):
    return [create_member(Folder(tmp_path / name), name, "node") for name in ("ridge", "barn", "lake")]


def test_a_membership_list_carries_unknown_fields_through_every_kind_of_change(members):
    body = body_of(Membership.found(ADMIN, b"id", "valley", members[:2], ["a", "b"]))
    body.MergeFromString(field_99(b"of the list"))
    body.members[0].MergeFromString(field_99(b"of a member"))
    first = Membership.first(resigned(body.SerializeToString()))

    key = Ed25519PrivateKey.generate()
    invitation = wire.Invitation(
        cluster_id=b"id", name="lake", role="node", key=key.public_key().public_bytes_raw()
    )
    joined = first.admit(sign_invitation(ADMIN, invitation), key, members[2])
    last = joined.amend(ADMIN, members=[members[0], members[2]], classes=["c", "d"])
    assert ([node.name for node in last.nodes], last.classes) == (["ridge", "lake"], ("c", "d"))
    assert field_99(b"of the list") in last.signed and field_99(b"of a member") in last.signed

    stripped = body_of(joined)
    stripped.DiscardUnknownFields()
    for changed in (stripped.SerializeToString(), body_of(joined).SerializeToString() + field_99(b"mine")):
        with pytest.raises(ClusterError, match="more than its invitation allows"):
            first.successor(resigned(changed, key))


def test_an_unknown_role_is_named(members):
    with pytest.raises(ClusterError, match="barn's role 'relay'"):
        Membership.found(ADMIN, b"id", "valley", [members[0], replace(members[1], role="relay")], ["a", "b"])


def test_a_client_refuses_a_cluster_whose_task_it_does_not_know(members, tmp_path):
    folder = Folder(tmp_path / "ridge")
    membership = Membership.found(ADMIN, b"id", "valley", members, ["a", "b"], "segment")
    ClusterFile((membership,), {}).write(folder.cluster_file)
    assert membership.amend(ADMIN, classes=["c", "d"]).task == "segment"
    with pytest.raises(ClusterError, match="task 'segment'"):
        Client(folder.path)


def test_cluster_json_keeps_unknown_keys_when_it_is_updated(members, tmp_path):
    folder = Folder(tmp_path)
    known = ClusterFile((Membership.found(ADMIN, b"id", "valley", members, ["a", "b"]),), {})
    known.write(folder.cluster_file)
    folder.cluster_file.write_text(json.dumps(json.loads(folder.cluster_file.read_text()) | {"relays": [1]}))
    folder.update_cluster(known, {"barn": "127.0.0.1:9"})
    stored = json.loads(folder.cluster_file.read_text())
    assert (stored["relays"], stored["addresses"]) == ([1], {"barn": "127.0.0.1:9"})


@pytest.mark.parametrize(
    ("added", "named"), [({"task": "segment"}, "'segment'"), ({"anchors": []}, "'anchors'")]
)
def test_a_model_with_an_unknown_task_or_key_is_refused(added, named):
    document = json.loads(Card("model", ("a", "b"), Geometry(8, 8), 1).to_json())
    with pytest.raises(ModelError, match=f"{named}.*upgrade edgenode"):
        Card.from_json(json.dumps(document | added))


def test_a_node_refuses_an_option_that_it_does_not_know(four_nodes):
    query = node_pb2.Query(options={"mode": "local"}, images=[b"image"])
    query.options.MergeFromString(field_99(b"new"))
    session = Session(four_nodes)
    (message,) = rpc.CLASSIFY.on(session.channel("node-0"))(iter([node_pb2.Queries(queries=[query])]))
    session.close()
    assert "does not know the option number 99" in message.replies[0].failure.message
