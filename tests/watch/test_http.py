"""What the HTTP client guards, for snapshot cameras and for webhooks."""

import base64
import gzip
import itertools
import logging
import threading
import time

import pytest

from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.sender import DeliveryError
from edgenode.watch.delivery.webhook import WebhookDestination
from edgenode.watch.http_client import proxy_for
from edgenode.watch.sources.frames import SourceError
from edgenode.watch.sources.snapshots import snapshot_pictures
from tests.programs import free_port
from tests.watch.support import RED, jpeg, web_server

LOGIN = "Basic " + base64.b64encode(b"admin:hunter@2").decode()


def with_secrets(url):
    return url.replace("//", "//admin:hunter%402@") + "/hunter3?key=hunter4"


def endless():
    return itertools.repeat(bytes(65_536))


def snapshot(url, **keys):
    settings = WatchSettings(url, ("red",), **keys)
    return next(snapshot_pictures(settings.source_url(), settings, threading.Event()))


def webhook_url(url):
    return WatchSettings(".", ("red",), webhook=url).webhook_url()


def post(url):
    WebhookDestination(webhook_url(url)).deliver({"id": "a"})


@pytest.mark.parametrize(("scheme", "sent"), [("Basic", [None, LOGIN]), ("Negotiate", [None])])
def test_a_camera_gets_the_password_only_if_it_asks_and_its_401_is_not_read(caplog, scheme, sent):
    caplog.set_level(logging.INFO)
    logins = []

    def camera(request, _):
        logins.append(request.headers["Authorization"])
        if logins[-1] == LOGIN:
            return 200, {}, jpeg(RED)
        return 401, {"WWW-Authenticate": f'{scheme} realm="cam"'}, endless()

    with web_server(camera) as url:
        try:
            assert snapshot(with_secrets(url)).size == (64, 64)
        except SourceError as error:
            assert scheme != "Basic" and "HTTP status 401" in str(error)
    assert logins == sent and "hunter" not in caplog.text


def test_a_webhook_gets_its_password_at_once_and_its_answer_is_not_read(caplog):
    caplog.set_level(logging.INFO)
    with web_server(
        lambda request, _: (200 if request.headers["Authorization"] == LOGIN else 401, {}, endless())
    ) as url:
        post(with_secrets(url))
    assert "hunter" not in caplog.text


@pytest.mark.parametrize("ask", [snapshot, post])
def test_a_redirect_is_not_followed_and_a_failure_quotes_no_secret(ask):
    paths, failures = [], (SourceError, DeliveryError)

    def redirect(request, _):
        paths.append(request.path)
        return 307, {"Location": "/elsewhere"}, b""

    with web_server(redirect) as url, pytest.raises(failures, match="HTTP status 307"):
        ask(with_secrets(url))
    assert paths == ["/hunter3?key=hunter4"]
    with pytest.raises(failures, match="Connection refused") as failure:
        ask(with_secrets(f"http://127.0.0.1:{free_port()}"))
    assert "hunter" not in str(failure.value)


def test_a_snapshot_is_limited_in_bytes_and_in_time_and_is_never_unpacked():
    def trickle():
        while True:
            time.sleep(0.05)
            yield b"x"

    for headers, body, stall_s, words in (
        ({}, endless(), 60, "past the limit"),
        ({}, trickle(), 1, "no answer in time"),
        ({"Content-Encoding": "gzip"}, gzip.compress(jpeg(RED)), 60, "not a JPEG"),
    ):
        with (
            web_server(lambda *_, answer=(200, headers, body): answer) as url,
            pytest.raises(SourceError, match=words),
        ):
            snapshot(url, stall_s=stall_s)


def test_only_a_webhook_beyond_the_local_network_goes_through_the_proxy(monkeypatch):
    asked = []

    def proxy(request, _):
        asked.append((request.path, request.headers["Proxy-Authorization"]))
        return 200, {}, b""

    with web_server(proxy) as url:
        monkeypatch.setenv("http_proxy", url.replace("http://", "admin:hunter%402@"))
        monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{free_port()}")
        monkeypatch.setenv("no_proxy", "exempt.invalid")
        assert proxy_for(webhook_url("http://hook.invalid/a"))
        post("http://hook.invalid/a")
    assert asked == [("http://hook.invalid/a", LOGIN)]
    for host in ("exempt.invalid", "nas", "nas.local", "192.168.1.9", "[::1]"):
        assert proxy_for(webhook_url(f"http://{host}")) is None
