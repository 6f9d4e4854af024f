import io
import json
import os
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from PIL import Image
from prometheus_client import parser

from edgenode import Client
from tests.programs import free_port, program
from tests.support import colour_model, edgenode, eventually, flat

AWKWARD = 'a "model"\\{x}'


def fetch(port, path="/metrics"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}") as response:
        return response.read().decode()


def without_tables():
    """A JPEG that only the node finds to be damaged, since the client has no need to decode it."""
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG")
    before, after = file.getvalue().split(b"\xff\xdb")
    return before + after[int.from_bytes(after[:2], "big") :]


def test_metrics_count_requests_and_pass_promtool(start_cluster, tmp_path):
    promtool, port = program("promtool"), free_port()
    models = [colour_model(tmp_path / f"{name}.onnx") for name in (AWKWARD, "plain")]
    cluster = start_cluster(models, metrics_port=port)
    with Client(cluster.folder.path) as client:
        list(client.classify_many([flat(9), flat(9), without_tables()], mode="ensemble", node="node-0"))
        client.classify(flat(9), mode="consensus", node="node-0")
    with socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"x" * 20_000)

    text = fetch(port)
    checked = subprocess.run([promtool, "check", "metrics"], input=text, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    samples = [each for family in parser.text_string_to_metric_families(text) for each in family.samples]
    values = {(each.name, *sorted(each.labels.values())): each.value for each in samples}
    assert values["edgenode_images_total", "ensemble"] == 3
    assert values["edgenode_failed_images_total", "ensemble"] == 1
    assert values["edgenode_latency_seconds_bucket", "+Inf", "ensemble"] == 3
    assert values["edgenode_peer_up", "node-1"] == values["edgenode_consensus_height",] == 1
    assert [each.labels["model"] for each in samples if each.name == "edgenode_node_info"] == [AWKWARD]
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(port, "/")
    assert "Traceback" not in (cluster.node_folders()["node-0"].path / "node.log").read_text()


@pytest.mark.parametrize("metrics", [False, True])
def test_a_node_loads_the_http_libraries_only_for_metrics(start_cluster, tmp_path, monkeypatch, metrics):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    cluster = start_cluster([colour_model(tmp_path / "m.onnx")], metrics_port=metrics and free_port())
    with Client(cluster.folder.path) as client:
        client.classify(flat(9), mode="consensus")
    log = (cluster.node_folders()["node-0"].path / "node.log").read_text()
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "grpc" in imported
    assert ("aiohttp" in imported, "prometheus_client" in imported) == (metrics, metrics)


def test_a_metrics_address_that_cannot_be_used_is_named(start_cluster, tmp_path):
    cluster = start_cluster([colour_model(tmp_path / "m.onnx")])
    cluster.down()
    command = [sys.executable, "-m", "edgenode.node", cluster.node_folders()["node-0"].path]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        environment = os.environ | {"EDGENODE_METRICS": address}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"Error: Cannot serve metrics on {address}")


def logged(tmp_path, log_format, journal=False):
    script = (
        "import logging; from edgenode.logs import configure_logging;"
        f"configure_logging({log_format!r}); logging.getLogger('x').warning('saw %s', 'a\\nERROR b\\x1b')"
    )
    with (tmp_path / "log").open("w") as log:
        stream = os.fstat(log.fileno())
        name = f"{stream.st_dev}:{stream.st_ino}" if journal else "1:1"
        subprocess.run([sys.executable, "-c", script], stderr=log, env=os.environ | {"JOURNAL_STREAM": name})
    [line] = (tmp_path / "log").read_text().splitlines()
    return line


def test_a_record_is_one_line_in_each_format(tmp_path):
    assert logged(tmp_path, "text").endswith(r"+00:00 WARNING saw a\nERROR b\x1b")
    assert logged(tmp_path, "text", journal=True) == r"<4>saw a\nERROR b\x1b"
    entry = json.loads(logged(tmp_path, "json"))
    assert (entry["level"], entry["logger"], entry["message"]) == ("warning", "x", "saw a\nERROR b\x1b")


def test_the_metric_status_and_doctor_agree_on_a_nodes_problems(start_cluster, tmp_path):
    cluster, port = start_cluster([colour_model(tmp_path / "m.onnx")]), free_port()
    cluster.down()
    folder = cluster.node_folders()["node-0"].path
    (folder / "node.toml").write_text('[[watch]]\nname = "tower"\nsource = "absent"\nalert_on = ["red"]\n')
    (folder / "calibration.json").write_text("{")
    (folder / "ledger.sqlite").unlink()
    cluster.up(metrics_port=port)
    with Client(cluster.folder.path) as client:
        problems = eventually(lambda: len(said := client.status().nodes[0].problems) == 3 and said)
    for cause in ("tower: ", "calibration.json is not used", "It does not vote"):
        assert sum(cause in each for each in problems) == 1
    assert "\nedgenode_problems 3.0\n" in fetch(port)
    found = edgenode("doctor", "--dir", cluster.folder.path, "--json", status=1).stdout
    assert all(json.dumps(each) in found for each in problems)


def test_a_lost_quorum_is_a_problem_until_it_is_back(start_cluster, tmp_path):
    port = free_port()
    cluster = start_cluster([colour_model(tmp_path / f"{name}.onnx") for name in "ab"], metrics_port=port)
    cluster.down(["node-1"])
    eventually(lambda: "\nedgenode_problems 1.0\n" in fetch(port))
    assert "There is no quorum: 1 of 2" in edgenode("status", "--json", "--dir", cluster.folder.path).stdout
    cluster.up()
    eventually(lambda: "\nedgenode_problems 0.0\n" in fetch(port))
