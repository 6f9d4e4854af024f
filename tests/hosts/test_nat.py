"""Three of four nodes, and the admin's laptop, are behind NAT."""

import json

import pytest
from PIL import Image

from tests.hosts.deployment import WAIT_TIMEOUT_S, new_deployment
from tests.support import eventually, flat


@pytest.mark.timeout(900)
def test_nodes_behind_nat_join_in_any_order_and_talk_through_the_one_that_is_not(namespaces, tmp_path):
    Image.fromarray(flat((0, 255, 0))).save(photo := tmp_path / "green.png")
    with new_deployment(tmp_path, laptop_behind_nat=True) as deployment:
        laptop, hub = deployment.laptop, deployment.machine("hub")
        deployment.add_node(hub, *hub.address_flags)
        barn, gate, mast = hidden = [
            deployment.machine(name, behind_nat=True) for name in ("barn", "gate", "mast")
        ]

        def decide(origin):
            flags = ("--mode", "consensus", "--node", origin.name, "--timeout", WAIT_TIMEOUT_S, "--json")
            printed = laptop.edgenode("classify", photo, *flags).stdout
            assert json.loads(printed)["label"] == "green"
            return printed

        for machine in hidden:
            machine.edgenode(*deployment.invite(machine), "--model", deployment.new_model())
        # Three that have joined but do not run cost no quorum.
        assert json.loads(decide(hub))["nodes"] == ["hub"]
        for machine in (mast, barn, gate):
            machine.start()
        client = deployment.start_client(laptop)
        client.await_health(["hub", "barn", "gate", "mast"])

        report = json.loads(laptop.edgenode("status", "--json").stdout)
        assert report["depends_on"] == ["hub"]
        assert {node["name"]: node["relayed"] for node in report["nodes"]} == {
            "hub": {},
            "barn": {"gate": "hub", "mast": "hub"},
            "gate": {"barn": "hub", "mast": "hub"},
            "mast": {"barn": "hub", "gate": "hub"},
        }
        for node in report["nodes"]:
            assert 0 < node["traffic_bytes"] < sum(deployment.machines[node["name"]].host.wire_bytes())

        laptop.edgenode("verify", "-", "--image", photo, input=decide(gate))
        push = laptop.edgenode("model", "push", deployment.new_model(), "--node", "mast", "--json")
        digest = json.loads(push.stdout)["nodes"][0]["sha256"]
        eventually(lambda: client.nodes()["mast"]["model_digest"] == digest, WAIT_TIMEOUT_S)

        laptop.edgenode("remove", "barn")
        assert barn.daemon.wait(WAIT_TIMEOUT_S) == 0
        client.await_health(["hub", "gate", "mast"])
        decide(mast)
        assert deployment.tracebacks() == []
