"""A device votes only once it runs, so devices join in any order and no join costs the quorum."""

import json
import subprocess

import pytest

from edgenode import Client
from edgenode.client.admin import Admin
from edgenode.errors import UnavailableError
from tests.joining.deployment import Deployment
from tests.support import EDGENODE, edgenode, eventually, flat

GREEN = flat((0, 255, 0))


@pytest.fixture
def deployment(tmp_path):
    deployment = Deployment(tmp_path)
    try:
        token, model = deployment.invite("ridge"), deployment.model("ridge")
        edgenode("join", token, "--dir", tmp_path / "ridge", "--model", model)
        yield deployment
    finally:
        deployment.stop()


def test_devices_wait_for_the_founder_and_all_join_before_any_of_them_runs(deployment):
    def status():
        with Client(deployment.admin) as client:
            return client.status()

    def words(*command, status=0):
        return " ".join(edgenode(*command, "--dir", deployment.admin, status=status).stdout.split())

    commands = [
        [EDGENODE, "join", deployment.invite(name), "--wait", "--dir", deployment.root / name]
        for name in ("barn", "gate", "mast")
    ]
    joins = [subprocess.Popen(each, stderr=subprocess.PIPE, text=True) for each in commands]
    try:
        assert all("Waiting for the cluster" in each.stderr.readline() for each in joins)
        deployment.run("ridge")
        assert [each.wait(120) for each in joins] == [0, 0, 0]
    finally:
        for each in joins:
            each.kill()
            each.communicate()

    report = status()
    assert (report.quorum, report.tolerates, sum(node.joining for node in report.nodes)) == (1, 0, 3)
    with Client(deployment.admin) as client:
        result = client.classify(GREEN, mode="consensus", timeout=60)
    assert (result.nodes, result.missing) == (["ridge"], [])
    assert "gate: It is joining, and does not vote until it runs" in words("status")
    checks = json.loads(words("doctor", "--json", status=1))["checks"]
    assert [each["verdict"] for each in checks if each["subject"] == "quorum"] == ["ok"]
    assert "its only voter" in edgenode("remove", "ridge", "--dir", deployment.admin, status=2).stderr

    # The admin's list is one epoch old by the time that it is sent.
    with Admin(deployment.admin) as admin:
        staying = [each for each in admin.session.membership.members if each.name != "gate"]
        deployment.run("mast")
        admin.change_membership(members=staying)

    deployment.daemons["mast"].terminate()
    deployment.daemons["mast"].wait(60)
    deployment.run("barn", until_it_votes=False)
    reason = "is joining, and does not vote yet, because it reaches 1 of the 2 working voters that it needs"
    eventually(lambda: f"barn: It {reason}" in words("status"))
    with Client(deployment.admin) as client, pytest.raises(UnavailableError, match=reason):
        client.classify(GREEN, mode="consensus", node="barn", timeout=3)

    deployment.run("mast")
    with Client(deployment.admin) as client:
        eventually(lambda: len(client.classify(GREEN, mode="consensus", timeout=60).nodes) == 3)
    assert (status().quorum, status().tolerates_crashes) == (2, 1)


def test_waiting_ends_when_the_invitation_expires(deployment):
    token = deployment.invite("barn", "--hours", "0.001")
    folder = deployment.root / "barn"
    assert "expired" in edgenode("join", token, "--wait", "--dir", folder, status=1).stderr
    assert not folder.exists()
