"""Separate hosts form a cluster from the documented commands alone."""

import contextlib
import json

import pytest
from PIL import Image

from tests.hosts.audit import settle_and_audit
from tests.hosts.site import PATIENCE_S
from tests.support import flat

FOUNDERS = ["ridge", "barn", "gate", "mast"]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("finding", ["mdns", "fixed"])
def test_hosts_join_leave_and_move_under_load(site, finding):
    def add(name):
        machine = site.machine(name)
        site.add_node(machine, *(("--address", machine.host.ip) if finding == "fixed" else ()))

    with site.network.without_multicast() if finding == "fixed" else contextlib.nullcontext():
        for name in FOUNDERS:
            add(name)
        phone = site.machine("phone")
        phone.edgenode(*site.invite(phone, "--role", "client"))
        photo = site.root / "green.png"
        Image.fromarray(flat((0, 255, 0))).save(photo)
        early = phone.edgenode("classify", photo, "--mode", "consensus", "--json", "--timeout", 60).stdout

        caller = site.caller(phone)
        caller.ask("start_load")
        caller.await_decisions(10)
        add("pond")
        caller.await_health([*FOUNDERS, "pond"])
        caller.await_decisions(10)

        site.laptop.edgenode("remove", "ridge")
        assert site.machines["ridge"].daemon.wait(PATIENCE_S) == 0
        members = [*FOUNDERS[1:], "pond"]
        caller.await_decisions(10)

        # With mDNS, all may move at once, as when the router is replaced. Without it, peers pass the word.
        for name in members if finding == "mdns" else ["barn", "gate"]:
            site.network.move(site.machines[name].host)
        caller.await_decisions(10)
        audit = settle_and_audit(caller, members, phone.folder / "cluster.json")
        report = json.loads(site.laptop.edgenode("status", "--json").stdout)

    assert audit.violations == []
    assert audit.counts["decisions checked"] >= 30
    assert {node["name"]: node["address"] for node in report["nodes"]} == {
        name: f"{site.machines[name].host.ip}:7410" for name in members
    }
    cluster_file = site.laptop.folder / "cluster.json"
    site.laptop.edgenode("verify", "-", "--cluster", cluster_file, "--image", photo, input=early)


def test_the_founding_invitation_works_once_and_the_admin_key_may_live_on_a_node(site):
    founding = site.invite(site.laptop)
    site.laptop.edgenode(*founding, "--model", site.new_model())
    site.laptop.start()

    second = site.machine("second")
    assert "has been used" in second.edgenode(*founding, "--model", site.new_model(), status=1).stderr
    assert not second.folder.exists()

    with site.network.without_multicast():
        second.edgenode(*site.invite(second))
        second.start()
        site.caller(second).await_health(["laptop", "second"])
