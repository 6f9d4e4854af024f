"""Every kind of URL that has TLS checks its server's certificate: against the authorities, or against a pin."""

import ssl
import threading
import time
from contextlib import ExitStack, nullcontext, suppress

import pytest
from cryptography import x509

from edgenode.errors import SettingsError
from edgenode.settings.toml import build
from edgenode.settings.watch import WatchSettings
from edgenode.watch.sources.frames import SourceError
from edgenode.watch.sources.snapshots import snapshot_pictures
from edgenode.watch.tls import tls_context
from tests.programs import certificate, free_port, mediamtx, mosquitto
from tests.support import edgenode, eventually, flat
from tests.watch.support import RED, jpeg, motion_jpeg, rtsp_camera, subscriber, watching, web_server, webhook

HERE, ELSEWHERE = "127.0.0.1", "127.0.0.2"
DISTRUSTED = "its certificate is not trusted"


def serve_all(stack, folder, tls):
    """Gives the URLs of three cameras, of a webhook and of a broker, and what the last two have received."""
    enter, (rtsp, rtsps, mqtt, mqtts) = stack.enter_context, (free_port() for _ in range(4))
    encryption = f"rtspEncryption: optional\nrtspsAddress: {HERE}:{rtsps}"
    enter(mediamtx(folder, rtsp, encryption, f"rtspServerCert: {tls[0]}", f"rtspServerKey: {tls[1]}"))
    enter(rtsp_camera(rtsp, [flat(RED, 64)]))
    enter(mosquitto(folder, mqtt, f"listener {mqtts} {HERE}", f"certfile {tls[0]}", f"keyfile {tls[1]}"))
    messages, (hook, posted) = enter(subscriber(mqtt)), enter(webhook(tls=tls))
    cameras = [
        f"rtsps://camera:hunter2@{HERE}:{rtsps}/cam",
        enter(web_server(lambda *_: (200, {}, jpeg(RED)), tls=tls)),
        enter(web_server(lambda *_: motion_jpeg([jpeg(RED)] * 5), tls=tls)),
    ]
    return cameras, hook, f"mqtts://{HERE}:{mqtts}", posted, messages


def first_picture(source, pin):
    settings = WatchSettings(source, ("red",), pin_source=pin)
    if source.startswith("rtsps"):
        from edgenode.watch.sources.rtsp import rtsp_pictures

        return next(rtsp_pictures(settings.source_url(), settings))
    return next(snapshot_pictures(settings.source_url(), settings, threading.Event()))


@pytest.mark.parametrize(
    ("shown", "trusted", "pinned", "works"),
    [
        ("here", "here", None, True),
        ("here", "elsewhere", None, False),
        ("elsewhere", "elsewhere", None, False),
        ("issued", "here", "issued", True),
        ("here", "here", "elsewhere", False),
    ],
    ids=["trusted", "unknown authority", "another host", "pinned", "trusted but not the pinned one"],
)
def test_a_server_is_used_only_with_a_good_certificate(
    four_nodes, tmp_path, monkeypatch, shown, trusted, pinned, works
):
    pytest.importorskip("av")
    files = {
        "here": certificate(tmp_path, "here", host=HERE),
        "elsewhere": certificate(tmp_path, "elsewhere", host=ELSEWHERE),
        "issued": certificate(tmp_path, "issued", issuer=certificate(tmp_path, "home-made")),
    }
    # Nothing listens there, and neither a camera nor a local webhook may go through it.
    for variable in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(variable, f"http://{HERE}:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("SSL_CERT_FILE", str(files[trusted][0]))
    (tmp_path / "red.jpg").write_bytes(jpeg(RED))

    def pin(key):
        return (f"--pin-{key}", files[pinned][0]) if pinned else ()

    def refusal(key):
        return "is pinned" if pinned else f"pin it with --pin-{key} FILE, or pin_{key} in node.toml"

    with ExitStack() as stack:
        cameras, hook, broker, posted, messages = serve_all(stack, tmp_path, files[shown])
        for camera in cameras:
            with watching(four_nodes, tmp_path, camera, "--hits", "1", *pin("source")) as log:
                log.expect("red, confirmed by" if works else DISTRUSTED)
            assert works or refusal("source") in log.text
        flags = ("--hits", "1", "--webhook", hook, "--mqtt", broker, *pin("webhook"), *pin("mqtt"))
        with watching(four_nodes, tmp_path, tmp_path, *flags) as log:
            if works:
                assert eventually(lambda: posted) == eventually(lambda: messages.alerts)
            else:
                log.expect(DISTRUSTED, 2)
                assert not posted and not messages
                assert refusal("webhook") in log.text and refusal("mqtt") in log.text


@pytest.mark.parametrize(
    ("shown", "pinned", "over_rtsps", "over_https"),
    [
        ("self-signed", "self-signed", True, True),
        ("with its authority", "issued", True, True),
        ("namesake", "issued", False, False),
        ("issued", "authority", False, False),
        # FFmpeg checks dates and names even of a pinned certificate, and lets it sign others.
        ("expired", "expired", False, True),
        ("named by address", "named by address", False, True),
        ("signed by the pinned one", "self-signed", True, False),
    ],
)
def test_what_a_pin_accepts(tmp_path, shown, pinned, over_rtsps, over_https):
    pytest.importorskip("av")
    (other := tmp_path / "other").mkdir()
    authority, self_signed = certificate(tmp_path, "authority"), certificate(tmp_path, "self", host=ELSEWHERE)
    issued, chain = certificate(tmp_path, "camera", issuer=authority), tmp_path / "chain.crt"
    chain.write_text(issued[0].read_text() + authority[0].read_text())
    files = {
        "self-signed": self_signed,
        "authority": authority,
        "issued": issued,
        "with its authority": (chain, issued[1]),
        "namesake": certificate(other, "camera", issuer=authority),
        "expired": certificate(tmp_path, "expired", days=0),
        "named by address": certificate(tmp_path, ELSEWHERE),
        "signed by the pinned one": certificate(other, "child", host=ELSEWHERE, issuer=self_signed),
    }
    expiry = x509.load_pem_x509_certificate(files["expired"][0].read_bytes()).not_valid_after_utc
    eventually(lambda: shown != "expired" or time.time() > expiry.timestamp() + 1)
    with ExitStack() as stack:
        (stream, snapshots, _), *_ = serve_all(stack, tmp_path, files[shown])
        for source, works in ((stream, over_rtsps), (snapshots, over_https)):
            with nullcontext() if works else pytest.raises(SourceError, match=DISTRUSTED):
                assert first_picture(source, files[pinned][0]).size == (64, 64)


def test_a_home_made_authority_counts_on_every_python_once_it_is_named(tmp_path, monkeypatch):
    authority = certificate(tmp_path, "authority")
    tls = certificate(tmp_path, "camera", host=HERE, issuer=authority)
    with web_server(lambda *_: (200, {}, jpeg(RED)), tls=tls) as url:
        with pytest.raises(SourceError, match=r"not trusted.*--pin-source"):
            first_picture(url, None)
        assert first_picture(url, tls[0])
        monkeypatch.setenv("SSL_CERT_FILE", str(authority[0]))
        assert first_picture(url, None)


@pytest.mark.parametrize("shown", ["pinned", "other"])
def test_a_pin_holds_inside_the_tls_connection_to_a_proxy(tmp_path, shown):
    files = {name: certificate(tmp_path, name) for name in ("pinned", "other")}
    url = WatchSettings(f"https://{HERE}", ("red",), pin_source=files["pinned"][0]).source_url()
    serving, up, down = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO(), ssl.MemoryBIO()
    serving.load_cert_chain(*files[shown])
    client, server = tls_context(url).wrap_bio(down, up), serving.wrap_bio(up, down, server_side=True)
    with nullcontext() if shown == "pinned" else pytest.raises(ssl.SSLCertVerificationError):
        for end in (client, server) * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("missing.pem", "cannot be read: No such file"),
        (".", "cannot be read: Is a directory"),
        ("camera.key", "is not a PEM certificate"),
        ("cut.pem", "is not a PEM certificate"),
        ("chain.pem", "keep only the server's own"),
    ],
)
def test_a_bad_file_is_named_at_the_start(four_nodes, tmp_path, name, words):
    text = certificate(tmp_path, "camera")[0].read_text()
    (tmp_path / "cut.pem").write_text(text[:100] + text[200:])
    (tmp_path / "chain.pem").write_text(text * 2)
    flags = ("--webhook", f"https://{HERE}:{free_port()}", "--pin-webhook", tmp_path / name)
    said = edgenode("watch", tmp_path, "--alert-on", "red", "--dir", four_nodes, *flags, status=1).stderr
    assert words in said and str(tmp_path / name) in said


def test_a_pin_counts_from_the_settings_file_and_needs_tls(tmp_path):
    table = {"source": ".", "alert_on": ["red"], "pin_mqtt": "broker.pem"}
    settings = build(WatchSettings, table | {"mqtt": f"mqtts://{HERE}"}, tmp_path / "node.toml")
    assert settings.mqtt_url().pin == tmp_path / "broker.pem"
    for rest in ({"mqtt": f"mqtt://{HERE}"}, {}):
        with pytest.raises(SettingsError, match="pin_mqtt is only for"):
            build(WatchSettings, table | rest)
