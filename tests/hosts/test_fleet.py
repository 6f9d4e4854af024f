"""Four towers, run from the admin's laptop. One sees a fire, is destroyed, and is replaced."""

import json
import signal
from contextlib import ExitStack

import numpy as np
import pytest

from tests.fleet.support import PASSWORD, awaited, files_holding, snapshot_camera
from tests.support import eventually, flat, json_lines
from tests.watch.support import GREEN, RED, webhook

TOWERS = ["ridge", "barn", "gate", "mast"]


@pytest.mark.timeout(900)
def test_a_tower_that_burns_is_told_of_once_and_its_replacement_resumes(deployment):
    laptop, field, stack = deployment.laptop, deployment.network.add_host(), ExitStack()
    models = {name: deployment.new_model() for name in TOWERS}

    def join(machine):
        machine.edgenode(*deployment.invite(machine), "--model", models[machine.name], "--accept-cameras")
        machine.start()

    def listed(*command):
        return json_lines(laptop.edgenode(*command, "--json"))

    def cameras():
        return {each["name"]: each for each in listed("camera", "list")[0]["cameras"]}

    def told():
        return sorted((each["watch"], each["type"]) for each in received)

    ridge, *_ = towers = [deployment.machine(name) for name in TOWERS]
    # The owner of ridge has set up a camera too.
    with stack, field.entered():
        north, calm = (stack.enter_context(snapshot_camera(host=field.ip)) for _ in range(2))
        hook, received = stack.enter_context(webhook(host=field.ip))
        stack = stack.pop_all()
    with stack:
        ridge.folder.mkdir()
        table = f'name = "door"\nsource = "{calm.url}"\nalert_on = ["red"]\nwebhook = "{hook}"\n'
        (ridge.folder / "node.toml").write_text(f"[[watch]]\n{table}")
        for tower in towers:
            join(tower)
        images = np.stack([flat(colour) for colour in np.random.default_rng(0).integers(0, 256, (60, 3))])
        np.savez(deployment.root / "images.npz", images=images)
        laptop.edgenode("calibrate", deployment.root / "images.npz", "--no-labels")
        for name, camera, node in (("north", north, "ridge"), ("south", calm, "barn")):
            flags = ["--node", node, "--alert-on", "red", "--webhook", hook, "--every", 0.5, "--timeout", 30]
            laptop.edgenode("camera", "add", name, camera.url, *flags)

        north.show(RED)
        fire = awaited(received, "start")
        # As when the power goes: its peers get silence, and no closed connection.
        with deployment.network.cut([ridge.host], [field, laptop.host, *(each.host for each in towers[1:])]):
            ridge.stop(signal.SIGKILL)
            assert not cameras()["north"]["ok"]
            laptop.edgenode("alerts", "save", fire["event"], saved := deployment.root / "saved")
            # An alert waits only so long for its copy, and the earlier frames are copied last.
            earlier = {"earlier_frames": []}
            assert json.loads((saved / "alert.json").read_text()) | earlier == fire | earlier
            laptop.edgenode("verify", saved / "alert.json", "--image", saved / "frame.jpg")
            death = awaited(received, "problem", watch="north")
            assert (death["problem"], death["member"]) == ("node", "ridge")
            assert "still seeing red" in death["reason"]
            laptop.edgenode("remove", "ridge")
        assert "ridge was removed" in laptop.edgenode("status").stdout

        north.show(GREEN)
        ridge.wipe()
        join(ridge)
        assert awaited(received, "recovered", watch="north")["event"] == death["event"]
        awaited(received, "recovered", watch="door")
        assert awaited(received, "end")["event"] == fire["event"]
        assert [each["ok"] for each in cameras().values()] == [True] * 3
        assert told() == [
            *(("door", kind) for kind in ("problem", "recovered")),
            *(("north", kind) for kind in ("end", "problem", "recovered", "start")),
        ]
        assert sorted(each["id"] for each in listed("alerts")) == sorted(each["id"] for each in received)
        north.show(RED)
        eventually(lambda: told().count(("north", "start")) == 2)
        nodes = listed("status")[0]["nodes"]
    assert [(bool(each["calibration"]), each["stale"], each["problems"]) for each in nodes] == [
        (True, False, [])
    ] * 4
    assert files_holding(deployment.root, PASSWORD) == []
