"""Real nodes that cannot dial each other, or that share a slow uplink. A dead address stands for NAT."""

import json
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgenode import Client, DeadlineError
from tests.slow_proxy import Uplink
from tests.support import colour_model, edgenode, eventually, flat

NAMES = [f"node-{index}" for index in range(4)]
NOWHERE = "127.0.0.1:9"


def route(cluster, name, **addresses):
    lines = [f'{peer} = "{address}"' for peer, address in addresses.items()]
    (cluster.node_folders()[name].path / "node.toml").write_text("\n".join(["[peers]", *lines]))


def set_client_addresses(cluster, **addresses):
    known = cluster.folder.read_cluster()
    replace(known, addresses=known.addresses | addresses).write(cluster.folder.cluster_file)


def test_three_nodes_that_nobody_can_dial_work_through_the_fourth(start_cluster, tmp_path):
    cluster = start_cluster()
    cluster.down()
    for name in NAMES:
        route(cluster, name, **{peer: NOWHERE for peer in NAMES[1:] if peer != name})
    cluster.up()
    home, pids, true_addresses = cluster.folder.path, cluster.pids(), cluster.folder.read_cluster().addresses
    set_client_addresses(cluster, **dict.fromkeys(NAMES[1:], NOWHERE))
    try:
        with Client(home) as client:
            report = client.status()
            assert [node.via for node in report.nodes] == [None, "node-0", "node-0", "node-0"]
            assert report.nodes[1].relayed == {"node-2": "node-0", "node-3": "node-0"}
            assert report.depends_on == ["node-0"]
            assert "The quorum hangs on node-0" in edgenode("status", "--dir", home).stdout
            for mode in ("ensemble", "consensus"):
                result = client.classify(flat((255, 0, 0)), mode=mode, node="node-2", timeout=60)
                assert result.label == "red" and len(result.nodes) >= 3

            push = (
                "model",
                "push",
                colour_model(tmp_path / "new.onnx", sharpness=7),
                "--node",
                "node-3",
                "--json",
            )
            pushed = json.loads(edgenode(*push, "--dir", home).stdout)["nodes"][0]["sha256"]
            assert client.status().nodes[3].model_digest == pushed

            os.kill(pids["node-3"], signal.SIGSTOP)
            assert client.classify(
                flat((255, 0, 0)), mode="ensemble", node="node-2", timeout=200
            ).missing == ["node-3"]
            assert [node.up for node in client.status().nodes] == [True, True, True, False]
            os.kill(pids["node-3"], signal.SIGCONT)
            eventually(lambda: all(len(node.peers_up) == 3 for node in client.status().nodes))
    finally:
        set_client_addresses(cluster, **true_addresses)


def test_a_photo_crosses_a_slow_uplink_once_and_only_a_default_timeout_grows(start_cluster, tmp_path):
    cluster = start_cluster([colour_model(tmp_path / "model.onnx", size=224)] * 4)
    uplink, addresses = Uplink(bits_per_s=96_000, round_trip_s=0.6), cluster.folder.read_cluster().addresses
    cluster.down(["node-1"])
    route(cluster, "node-1", **{peer: uplink.proxy(addresses[peer]) for peer in NAMES if peer != "node-1"})
    cluster.up()
    pixels = np.random.default_rng(0).integers(0, 128, (224, 224, 3), np.uint8) + np.uint8([127, 0, 0])
    photo = Image.fromarray(pixels).resize((896, 896), Image.Resampling.NEAREST)
    with Client(cluster.folder.path) as client:

        def linked_slowly():
            times = client.status(measure_links=True).nodes[1].round_trip_s
            return len(times) == 3 and min(times.values()) > 0.6

        eventually(linked_slowly)
        before, counted = uplink.sent_bytes, client.status().nodes[1].traffic_bytes
        result = client.classify(photo, mode="consensus", node="node-1")
        sent = uplink.sent_bytes - before
        # It cannot have taken less than the 10 s that a LAN is given.
        assert result.label == "red" and 8 * sent / 96_000 > 9 and sent < 3 * 48_000 * 1.15
        assert sent < client.status().nodes[1].traffic_bytes - counted < 1.5 * sent
        with pytest.raises(DeadlineError):
            client.classify(photo, mode="consensus", node="node-1", timeout=1)

    cluster.down(["node-1"])
    assert cluster.up().nodes[1].traffic_bytes > sent
