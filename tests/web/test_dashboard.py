import http.client
import json
import os
import socket
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from PIL import Image

from edgenode import Client
from edgenode.problems import Problems
from edgenode.watch import alerts
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.pictures import as_jpeg, as_text
from tests.programs import program, running
from tests.support import EDGENODE, colour_model, edgenode, eventually, flat
from tests.watch.support import watching, web_server

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --no-proxy-server"
MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def dashboard(directory, folder):
    command = [EDGENODE, "dashboard", "--dir", directory, "--port", "0", "--json"]
    with running(command, folder / "dashboard.log", stdout=subprocess.PIPE) as process, process.stdout:
        yield json.loads(process.stdout.readline())["url"], process
    assert (process.returncode, (folder / "dashboard.log").read_text()) == (0, "")


@contextmanager
def chromium():
    api, path = pytest.importorskip("playwright.sync_api"), program("chromium")
    with api.sync_playwright() as playwright:
        api.expect.set_options(timeout=60_000)
        browser = playwright.chromium.launch(
            executable_path=path, args=FLAGS.split(), chromium_sandbox=os.geteuid() != 0
        )
        try:
            yield browser, api.expect
        finally:
            browser.close()


def drop_on(page, name, content):
    make = """([name, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name));
        return data;
    }"""
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(make, [name, list(content)])})


def store_alerts_of_a_tower(directory):
    """Each picture has its own width."""
    *earlier, whole, voted = (as_text(as_jpeg(Image.new("RGB", (width, 8)))) for width in (10, 20, 30, 40))
    seen = {"label": "plume", "frame": voted, "whole_frame": whole, "earlier_frames": earlier}
    fault = {"problem": "camera", "reason": MARKUP}
    with closing(Outbox(directory / "watch/tower.sqlite", Problems("tower"))) as outbox:
        for kind, event, facts in (("start", "a", seen), ("problem", "b", fault), ("recovered", "b", fault)):
            outbox.add(alerts.new_alert(kind, event, {"watch": "tower"} | facts), [], {})


def test_the_page_follows_a_cluster_in_a_real_browser(start_cluster, tmp_path):
    labels = (MARKUP, "green", "blue")
    # The last model has red and green the wrong way round.
    orders = [[0, 1, 2]] * 3 + [[1, 0, 2]]
    models = [
        colour_model(tmp_path / f"m{i}.onnx", labels=labels, channels=each, sharpness=3)
        for i, each in enumerate(orders)
    ]
    (tmp_path / "inbox").mkdir()
    photo = tmp_path / "inbox/red.png"
    Image.fromarray(flat((250, 0, 0))).save(photo)

    with chromium() as (browser, expect):
        cluster = start_cluster(models)
        directory = cluster.folder.path
        with watching(
            directory, tmp_path, photo.parent, "--hits", "1", "--name", "<b>gate", label=MARKUP
        ) as log:
            log.expect("confirmed by")
        with dashboard(directory, tmp_path) as (url, server):
            page, faults, requests = browser.new_page(), [], []
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(url)
            expect(page.locator("#health")).to_have_text("All nodes up")
            expect(page.locator(".node h3")).to_have_text([f"node-{index}" for index in range(4)])
            expect(page.locator(".node .badge", has_text="leader")).to_have_count(1)

            page.click(".alert summary")
            expect(page.locator(".alert summary")).to_contain_text(f"{MARKUP}ongoingconfirmed<b>gate")
            expect(page.locator(".alert .vote-list li")).to_contain_text([MARKUP, MARKUP, MARKUP, "green"])
            expect(page.locator(".alert summary img")).to_have_js_property("complete", True)
            expect(page.locator(".alert summary img")).not_to_have_js_property("naturalWidth", 0)
            with page.expect_download() as saved:
                page.click("text=Save the alert")
            edgenode("verify", saved.value.path(), "--cluster", directory / "cluster.json")

            store_alerts_of_a_tower(directory)
            problem, event = (page.locator(".alert", has_text=words) for words in ("Problem with", "plume"))
            expect(problem).to_contain_text(f"Problem with the camerarecovered{MARKUP}")
            event.locator("summary").click()
            expect(event.locator("figcaption")).to_have_text(
                ["Earlier", "Earlier", "The whole view", "What was voted on"]
            )
            for picture, width in zip(event.locator("img").all(), (30, 10, 20, 30, 40), strict=True):
                picture.scroll_into_view_if_needed()
                expect(picture).to_have_js_property("naturalWidth", width)

            drop_on(page, "<i>.txt", b"no image")
            expect(page.locator("#photo")).to_contain_text("This is not a JPEG")
            drop_on(page, "<i>.png", photo.read_bytes())
            expect(page.locator(".answer strong")).to_have_text(MARKUP)
            expect(page.locator(".stage h3")).to_contain_text(["Stage 1", "Stage 2"])
            expect(page.locator(".stage li")).to_have_count(4)
            expect(page.locator(".stage li", has_text="node-3")).to_contain_text("green")
            page.click("text=Put it to a vote")
            expect(page.locator(".decision strong")).to_have_text([MARKUP, MARKUP])
            assert page.locator("img[src=x], b").count() == 0

            (directory / "training").mkdir()
            (directory / "training/progress.json").write_text('{"format": 9}')
            expect(page.locator("#notices")).to_contain_text("upgrade edgenode")
            done = {
                "round": 1,
                "accuracy": 0.625,
                "seconds": 2,
                "bytes": 3e6,
                "energy_j": {"devices": 4, "edge": 1},
            }
            progress = {
                "format": 1,
                "job": "j",
                "scheme": "fl",
                "state": "running",
                "rounds_total": 3,
                "rounds": [done],
            }
            (directory / "training/progress.json").write_text(json.dumps(progress))
            expect(page.locator("#training dd")).to_have_text(["62.5%", "2 s", "3 MB", "5 J"])

            cluster.down(["node-2"])
            expect(page.locator("#health")).to_have_text("1 node down")
            expect(page.locator(".node.down h3")).to_have_text("node-2")
            page.set_viewport_size({"width": 360, "height": 740})
            assert page.evaluate("document.documentElement.scrollWidth") == 360

            with web_server(lambda *_: (200, {"Content-Type": "text/html"}, b"<p>another site")) as other:
                stranger = browser.new_page()
                stranger.goto(other)
                attempts = """([url, bytes]) => Promise.allSettled([
                    fetch(url + "api/state"),
                    fetch(url + "api/vote", {method: "POST", mode: "no-cors", body: new Uint8Array(bytes)}),
                    fetch(url + "api/vote", {method: "POST", body: new Uint8Array(bytes),
                                             headers: {"Content-Type": "application/octet-stream"}}),
                ]).then((all) => all.map((each) => each.status))"""
                assert stranger.evaluate(attempts, [url, list(photo.read_bytes())]) == ["rejected"] * 3
                stranger.close()
            with Client(directory) as client:
                assert len(list(client.history())) == 2

            server.terminate()
            server.wait()
            expect(page.locator("#health")).to_have_text("Not connected")
    assert not faults
    assert all(each.startswith((url, "data:")) for each in requests)


def test_only_its_own_page_is_answered(four_nodes, tmp_path):
    with dashboard(four_nodes, tmp_path) as (url, _):
        host = url.split("/")[2]

        def status(method, path, headers):
            connection = http.client.HTTPConnection(host)
            connection.request(method, path, headers=headers)
            with connection.getresponse() as response:
                assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
                return response.status

        photo = {"Content-Type": "application/octet-stream"}
        assert status("GET", "/api/state", {"Origin": f"http://{host}"}) == 200
        assert status("GET", "/api/state", {"Host": "localhost:9000"}) == 200
        assert status("GET", "/", {"Host": "[::1]", "Cookie": "a=" + "b" * 20_000}) == 200
        assert status("GET", "/", {"Host": "rebound.example"}) == 403
        assert status("GET", "/", {"Host": "localhost:1.rebound.example"}) == 403
        assert status("GET", "/api/state", {"Sec-Fetch-Site": "same-site"}) == 403
        assert status("POST", "/api/vote", {"Origin": "http://127.0.0.1:1", **photo}) == 403
        assert status("POST", "/api/vote", {"Content-Type": "text/plain"}) == 400
        assert status("POST", "/api/photo", {"Content-Length": "9" * 12, **photo}) == 400
        assert status("GET", "/../server.py", {}) == status("GET", "/api/frame?alert=../x", {}) == 404


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a socket as another user")
def test_another_account_on_the_machine_is_refused(four_nodes, tmp_path, monkeypatch):
    def status(port, uid):
        os.seteuid(uid)
        try:
            connection = socket.socket()
        finally:
            os.seteuid(0)
        with connection:
            connection.connect(("127.0.0.1", port))
            connection.sendall(b"GET /api/state HTTP/1.0\r\nHost: localhost\r\n\r\n")
            return int(connection.recv(12)[-3:])

    monkeypatch.setenv("SUDO_UID", "1000")
    with dashboard(four_nodes, tmp_path) as (url, _):
        assert [status(urlsplit(url).port, uid) for uid in (0, 1000, 1001)] == [200, 200, 403]


def test_a_watchers_fault_is_shown_once_whoever_runs_the_watcher(start_cluster, tmp_path):
    cluster = start_cluster([colour_model(tmp_path / "m.onnx")])
    cluster.down()
    (inbox := tmp_path / "inbox").mkdir()
    Image.fromarray(flat((250, 0, 0))).save(inbox / "red.png")
    folder = cluster.node_folders()["node-0"].path
    with web_server(lambda *_: (500, {}, b"")) as failing:
        table = f'source = "{inbox}"\nname = "in-node"\nalert_on = ["red"]\nhits = 1\nwebhook = "{failing}"'
        (folder / "node.toml").write_text(f"[[watch]]\n{table}\n")
        cluster.up()
        flags = ("--name", "standalone", "--hits", "1", "--webhook", failing)
        with watching(folder, tmp_path, inbox, *flags), dashboard(folder, tmp_path) as (url, _):

            def shown():
                with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
                    connection.request("GET", "/api/state")
                    state = json.load(connection.getresponse())
                lists = state["cluster"]["nodes"][0]["problems"], state["notices"]
                return all(lists) and [[each.split(":")[0] for each in problems] for problems in lists]

            eventually(lambda: shown() == [["in-node"], ["standalone"]])


def test_a_taken_port_is_named(four_nodes):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = edgenode("dashboard", "--dir", four_nodes, "--port", taken.getsockname()[1], status=1).stderr
    assert "choose another with --port" in said
