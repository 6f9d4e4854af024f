"""Devices unlike this machine vote with it, on the built-in models."""

import json
import os
import shlex
import time

import numpy as np
import pytest
from PIL import Image

from edgenode import builtin
from tests.hosts.deployment import FAKETIME, WAIT_TIMEOUT_S
from tests.support import eventually, json_lines

ARM_PYTHON = shlex.split(os.environ.get("EDGENODE_ARM_PYTHON", ""))
IMAGES = 10

pytestmark = [pytest.mark.timeout(1800), pytest.mark.skipif(not FAKETIME, reason="needs libfaketime")]


def join_and_run(deployment, machine):
    machine.edgenode(*deployment.invite(machine, "--address", machine.host.ip))
    machine.start()
    return machine


def in_1970(deployment):
    machine = deployment.machine("nineteen-seventy")
    machine.set_clock(60 - time.time())
    return machine


def decide(deployment, origin):
    """The voters behind each decision."""
    folder = deployment.root / "photos"
    folder.mkdir(exist_ok=True)
    for index, pixels in enumerate(np.load(builtin.SAMPLES)["images"][:IMAGES]):
        Image.fromarray(pixels.squeeze()).save(folder / f"{index}.png")
    flags = ("--mode", "consensus", "--node", origin.name, "--timeout", WAIT_TIMEOUT_S, "--json")
    done = deployment.laptop.edgenode("classify", folder, *flags)
    deployment.laptop.edgenode(
        "verify", "-", "--cluster", deployment.laptop.folder / "cluster.json", input=done.stdout
    )
    return [set(result["nodes"]) for result in json_lines(done)]


def shared_history(deployment, machines):
    def heads():
        return {
            node["head"]
            for node in json.loads(deployment.laptop.edgenode("status", "--json").stdout)["nodes"]
        }

    eventually(lambda: len(found := heads()) == 1 and None not in found, WAIT_TIMEOUT_S)
    first, *others = (
        json_lines(deployment.laptop.edgenode("history", "--node", each.name, "--json")) for each in machines
    )
    assert all(history == first for history in others)
    return first


def test_a_node_whose_clock_says_1970_joins_and_votes(deployment):
    machines = [
        join_and_run(deployment, deployment.machine("ridge")),
        join_and_run(deployment, in_1970(deployment)),
    ]
    assert decide(deployment, machines[1]) == [{"ridge", "nineteen-seventy"}] * IMAGES
    assert len(shared_history(deployment, machines)) == IMAGES
    assert machines[1].log.read_text().startswith("1970-01-01")

    checks = json.loads(machines[1].edgenode("doctor", "--json").stdout)["checks"]
    warnings = {check["subject"]: check["detail"] for check in checks if check["verdict"] == "warning"}
    assert "has not been set" in warnings["clock"]
    assert "years ahead" in warnings["ridge"]


@pytest.mark.skipif(not ARM_PYTHON, reason="deploy/rigs/arm.sh runs this")
def test_an_arm_node_shares_one_history_with_this_machines(deployment):
    pi = deployment.machine("pi")
    pi.program = [*ARM_PYTHON, "-m", "edgenode"]
    machines = [
        join_and_run(deployment, each)
        for each in (deployment.machine("ridge"), in_1970(deployment), deployment.machine("barn"), pi)
    ]

    deployment.start_client(deployment.laptop).await_health([machine.name for machine in machines])

    # With one of four stopped, no decision is possible without the other three.
    assert machines[0].stop() == 0
    for origin in (pi, machines[1]):
        assert decide(deployment, origin) == [{"nineteen-seventy", "barn", "pi"}] * IMAGES
    machines[0].start()
    history = shared_history(deployment, machines)
    assert len(history) == 2 * IMAGES
    assert all(entry["votes"]["pi"] for entry in history)

    report = pi.edgenode("doctor", status=None).stdout
    print(report)
    assert "aarch64" in report and "passed its self-test" in report
