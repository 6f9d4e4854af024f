"""The `dashboard` command, and who may use it. test_page.py tries the page itself."""

import http.client
import json
import os
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.programs import running
from tests.support import EDGENODE, edgenode


@contextmanager
def dashboard(directory, folder):
    command = [EDGENODE, "dashboard", "--dir", directory, "--port", "0", "--json"]
    with running(command, folder / "dashboard.log", stdout=subprocess.PIPE) as process, process.stdout:
        yield json.loads(process.stdout.readline())["url"], process
    assert (process.returncode, (folder / "dashboard.log").read_text()) == (0, "")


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
        for change in ("/api/vote", "/api/mark?event=e&mark=true", "/api/mask?camera=c"):
            assert status("POST", change, {"Origin": "http://127.0.0.1:1", **photo}) == 403
            assert status("POST", change, {"Content-Type": "text/plain"}) == 400
        assert status("GET", "/api/mark?event=e&mark=true", {}) == 404
        assert status("POST", "/api/mark?event=e&mark=perhaps", photo) == 400
        assert status("GET", "/api/frame?camera=../x", {}) == 400
        assert status("POST", "/api/photo", {"Content-Length": "9" * 12, **photo}) == 400
        assert status("GET", "/../server.py", {}) == 404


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


def test_a_taken_port_is_named(four_nodes):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = edgenode("dashboard", "--dir", four_nodes, "--port", taken.getsockname()[1], status=1).stderr
    assert "choose another with --port" in said
