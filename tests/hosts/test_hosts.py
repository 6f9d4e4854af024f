"""Separate hosts form a cluster from the documented commands alone."""

import contextlib
import json

import pytest
from PIL import Image

from tests.hosts.audit import settle_and_audit
from tests.hosts.deployment import WAIT_TIMEOUT_S
from tests.support import flat

FOUNDERS = ["ridge", "barn", "gate", "mast"]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("discovery", ["mdns", "fixed"])
def test_hosts_join_leave_and_move_under_load(deployment, discovery):
    def add(name):
        machine = deployment.machine(name)
        deployment.add_node(machine, *(("--address", machine.host.ip) if discovery == "fixed" else ()))

    with deployment.network.without_multicast() if discovery == "fixed" else contextlib.nullcontext():
        for name in FOUNDERS:
            add(name)
        phone = deployment.machine("phone")
        phone.edgenode(*deployment.invite(phone, "--role", "client"))
        photo = deployment.root / "green.png"
        Image.fromarray(flat((0, 255, 0))).save(photo)
        early = phone.edgenode("classify", photo, "--mode", "consensus", "--json", "--timeout", 60).stdout

        client = deployment.start_client(phone)
        client.ask("start_load")
        client.await_decisions(10)
        add("pond")
        client.await_health([*FOUNDERS, "pond"])
        client.await_decisions(10)

        deployment.laptop.edgenode("remove", "ridge")
        assert deployment.machines["ridge"].daemon.wait(WAIT_TIMEOUT_S) == 0
        members = [*FOUNDERS[1:], "pond"]
        client.await_decisions(10)

        # With mDNS, all may move at once, as when the router is replaced. Without it, peers pass the addresses on.
        for name in members if discovery == "mdns" else ["barn", "gate"]:
            deployment.network.move(deployment.machines[name].host)
        client.await_decisions(10)
        audit = settle_and_audit(client, members, phone.folder / "cluster.json")
        report = json.loads(deployment.laptop.edgenode("status", "--json").stdout)

    assert audit.violations == []
    assert audit.counts["decisions checked"] >= 30
    assert {node["name"]: node["address"] for node in report["nodes"]} == {
        name: f"{deployment.machines[name].host.ip}:7410" for name in members
    }
    cluster_file = deployment.laptop.folder / "cluster.json"
    deployment.laptop.edgenode("verify", "-", "--cluster", cluster_file, "--image", photo, input=early)


def test_the_founding_invitation_works_once_and_the_admin_key_may_live_on_a_node(deployment):
    founding = deployment.invite(deployment.laptop)
    deployment.laptop.edgenode(*founding, "--model", deployment.new_model())
    deployment.laptop.start()

    second = deployment.machine("second")
    assert "has been used" in second.edgenode(*founding, "--model", deployment.new_model(), status=1).stderr
    assert not second.folder.exists()

    with deployment.network.without_multicast():
        second.edgenode(*deployment.invite(second))
        second.start()
        deployment.start_client(second).await_health(["laptop", "second"])
