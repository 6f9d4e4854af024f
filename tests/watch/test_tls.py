"""Every kind of URL that has TLS checks its server's certificate, and the name in it."""

from contextlib import ExitStack

import pytest

from tests.programs import certificate, free_port, mediamtx, mosquitto
from tests.support import eventually, flat
from tests.watch.rig import RED, jpeg, motion_jpeg, rtsp_camera, subscriber, watching, web_server, webhook

pytest.importorskip("av")
DISTRUSTED = "its certificate is not trusted"


@pytest.mark.parametrize(
    ("named", "trusted", "works"),
    [("127.0.0.1", "127.0.0.1", True), ("127.0.0.1", "127.0.0.2", False), ("127.0.0.2", "127.0.0.2", False)],
    ids=["trusted", "unknown authority", "another host"],
)
def test_a_server_is_used_only_with_a_good_certificate(
    four_nodes, tmp_path, monkeypatch, named, trusted, works
):
    files = {host: certificate(tmp_path, host) for host in {named, trusted}}
    tls, (rtsp, rtsps, mqtt, mqtts) = files[named], (free_port() for _ in range(4))
    # Nothing listens there, and neither a camera nor a local webhook may go through it.
    for variable in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("SSL_CERT_FILE", str(files[trusted][0]))
    encryption = f"rtspEncryption: optional\nrtspsAddress: 127.0.0.1:{rtsps}"
    (tmp_path / "red.jpg").write_bytes(jpeg(RED))
    with ExitStack() as stack:
        enter = stack.enter_context
        enter(mediamtx(tmp_path, rtsp, encryption, f"rtspServerCert: {tls[0]}", f"rtspServerKey: {tls[1]}"))
        enter(rtsp_camera(rtsp, [flat(RED, 64)]))
        enter(
            mosquitto(
                tmp_path, mqtt, f"listener {mqtts} 127.0.0.1", f"certfile {tls[0]}", f"keyfile {tls[1]}"
            )
        )
        messages, (hook, posted) = enter(subscriber(mqtt)), enter(webhook(tls=tls))
        cameras = [
            f"rtsps://camera:hunter2@127.0.0.1:{rtsps}/cam",
            enter(web_server(lambda *_: (200, {}, jpeg(RED)), tls=tls)),
            enter(web_server(lambda *_: motion_jpeg([jpeg(RED)] * 5), tls=tls)),
        ]
        for camera in cameras:
            with watching(four_nodes, tmp_path, camera, "--hits", "1") as log:
                log.expect("red, confirmed by" if works else DISTRUSTED)
        flags = ("--hits", "1", "--webhook", hook, "--mqtt", f"mqtts://127.0.0.1:{mqtts}")
        with watching(four_nodes, tmp_path, tmp_path, *flags) as log:
            if works:
                assert eventually(lambda: posted) == eventually(lambda: messages.alerts)
            else:
                log.expect(DISTRUSTED, 2)
                assert not posted and not messages
