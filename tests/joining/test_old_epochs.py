"""What the keys of an epoch that has ended can and cannot do, with the documented commands and real daemons."""

import json
import shutil

import pytest
from PIL import Image

from edgenode import Client
from edgenode.errors import CertificateError
from tests.joining.deployment import Deployment
from tests.support import edgenode, eventually, flat, json_lines

GREEN = flat((0, 255, 0))
OLD_KEYS = "only as good as their old keys"


def signed(deployment, folder, *flags):
    photo = deployment.root / "green.png"
    return edgenode("classify", photo, "--mode", "consensus", "--json", "--dir", folder, *flags).stdout


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """ridge founds a cluster, which three nodes then join. Before that, a copy of it plays epoch 0 further."""
    deployment = Deployment(tmp_path_factory.mktemp("grown"))
    ridge, fork = deployment.root / "ridge", deployment.root / "ridge-clone"
    Image.fromarray(GREEN).save(deployment.root / "green.png")
    try:
        edgenode("join", deployment.invite("ridge"), "--dir", ridge, "--model", deployment.model("ridge"))
        deployment.run("ridge")
        deployment.early = signed(deployment, ridge)
        with Client(ridge) as client:
            client.classify(GREEN, mode="consensus", request_id="from epoch 0")
        deployment.stop()
        shutil.copytree(ridge, fork)
        deployment.run("ridge-clone")
        deployment.forged = [signed(deployment, fork) for _ in range(2)]
        deployment.stop()
        deployment.run("ridge")
        for name in ("barn", "gate", "mast"):
            deployment.add(name)
        with Client(deployment.admin) as client:
            eventually(lambda: not client.classify(GREEN, mode="consensus", timeout=60).missing)
        yield deployment
    finally:
        deployment.stop()


def ends(folder):
    return json.loads((folder / "cluster.json").read_text()).get("ends")


def verify(result, folder, *flags, status=0):
    return edgenode("verify", "-", "--cluster", folder / "cluster.json", *flags, input=result, status=status)


def words(done):
    return " ".join(done.stdout.split())


def test_every_folder_learns_where_each_epoch_ended(grown):
    known = ends(grown.admin)
    assert [(each["epoch"], each["height"]) for each in known] == [(epoch, epoch + 3) for epoch in range(6)]
    assert all(len(bytes.fromhex(each["block"])) == 32 for each in known)
    eventually(lambda: all(ends(grown.root / name) == known for name in ("ridge", "barn", "gate", "mast")))


def test_verify_says_who_signed_and_whether_todays_voters_vouch_for_it(grown):
    keys = ("valid", "voters", "epoch", "epoch_ended", "vouched")
    (old,) = json_lines(verify(grown.early, grown.admin, "--json"))
    assert ([old[key] for key in keys], old["signed"]) == ([True, 1, 0, True, False], 1)
    printed = words(verify(grown.early, grown.admin))
    assert "1 of 1 voters signed its block in epoch 0, which has ended." in printed and OLD_KEYS in printed

    result = signed(grown, grown.admin)
    (new,) = json_lines(verify(result, grown.admin, "--json"))
    assert [new[key] for key in keys] == [True, 4, 6, False, True] and new["signed"] >= 3
    printed = words(verify(result, grown.admin))
    assert f"{new['signed']} of 4 voters signed its block in epoch 6." in printed and OLD_KEYS not in printed


def test_verify_refuses_a_certificate_of_epoch_0_from_where_it_ended_on(grown):
    assert [json.loads(each)["height"] for each in grown.forged] == [3, 4]
    for forged in grown.forged:
        verify(forged, grown.root / "ridge-clone")
        assert "epoch 0 ended with another block, at height 3" in words(verify(forged, grown.admin, status=1))


def test_a_file_of_the_first_release_gains_the_ends_when_it_is_next_used(grown, tmp_path):
    folder = shutil.copytree(grown.admin, tmp_path / "laptop")
    document = json.loads((folder / "cluster.json").read_text())
    del document["ends"]
    (folder / "cluster.json").write_text(json.dumps(document))
    assert OLD_KEYS in words(verify(grown.forged[0], folder))
    edgenode("classify", grown.root / "green.png", "--dir", folder)
    assert ends(folder) == ends(grown.admin)
    verify(grown.forged[0], folder, status=1)


def test_a_retry_is_refused_if_only_the_founder_signed_the_first_decision(grown):
    with Client(grown.root / "ridge") as client, pytest.raises(CertificateError, match="too few of today's"):
        client.classify(GREEN, mode="consensus", request_id="from epoch 0", node="ridge")


def test_a_newcomer_shows_the_whole_history(grown):
    with Client(grown.admin) as client:
        eventually(lambda: list(client.history(node="mast")) == list(client.history(node="ridge")))
        assert next(client.history(node="mast")).request_id == json.loads(grown.early)["request_id"]


def test_a_retry_across_another_clients_joining_returns_the_first_decision(start_cluster, tmp_path):
    folder = start_cluster().folder.path
    options = {"mode": "consensus", "request_id": "again", "timeout": 60}
    with Client(folder) as client:
        first = client.classify(GREEN, **options)
        token = edgenode("invite", "phone", "--role", "client", "--dir", folder).stdout.split()[2]
        edgenode("join", token, "--dir", tmp_path / "phone")
        retries = [client.classify(GREEN, **options)]
    with Client(folder) as client:
        retries += [client.classify(GREEN, node=f"node-{index}", **options) for index in range(4)]
    assert [(each.height, each.top) for each in retries] == [(first.height, first.top)] * 5
    with Client(tmp_path / "phone") as phone:
        assert phone.classify(GREEN, **options).height > first.height
