"""Watching with models that tell colours apart: red is the thing to alert on."""

import base64
import hashlib
import io
import json
import re
import signal
import threading
from itertools import count
from urllib.request import parse_http_list, parse_keqv_list

import pytest
from PIL import Image

from edgenode import Client
from edgenode.watch.delivery.outbox import read_outbox
from tests.programs import free_port, mosquitto
from tests.support import colour_model, edgenode, eventually, flat
from tests.watch.support import (
    GREEN,
    RED,
    jpeg,
    motion_jpeg,
    subscriber,
    watching,
    web_server,
    webhook,
    write_video,
)

_numbers = count()


def drop(folder, colour, photos):
    for _ in range(photos):
        (folder / f"{next(_numbers):05}.jpg").write_bytes(jpeg(colour))


def kinds(alerts):
    return [alert["type"] for alert in alerts]


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def test_an_alert_outlasts_a_dead_broker_and_a_killed_watcher(four_nodes, inbox, tmp_path):
    pytest.importorskip("paho.mqtt")
    port = free_port()
    flags = ("--mqtt", f"mqtt://127.0.0.1:{port}", "--name", "gate/#+ <b>")
    with watching(four_nodes, tmp_path, inbox, *flags) as log:
        log.expect("cannot be reached")
        drop(inbox, RED, 3)
        log.expect("confirmed by")
        log.process.kill()
    with mosquitto(tmp_path, port), subscriber(port) as messages:
        with watching(four_nodes, tmp_path, inbox, *flags) as again:
            eventually(lambda: messages.alerts)
            refused = edgenode("watch", inbox, "--alert-on", "red", "--dir", four_nodes, *flags, status=1)
            assert "already being watched" in refused.stderr
            drop(inbox, RED, 3)
            drop(inbox, GREEN, 5)
            eventually(lambda: len(messages.alerts) > 1)
            again.process.kill()
        eventually(lambda: messages.payloads("/availability") == [b"online", b"offline"])

    start, end = messages.alerts
    assert kinds([start, end]) == ["start", "end"] and start["event"] == end["event"]
    assert start["id"] in log.text and start["watch"] == "gate/#+ <b>"
    topics = {topic for topic, _ in messages}
    assert all(re.fullmatch(r"[\w/-]+", topic) for topic in topics)
    sensor, problem, image = map(json.loads, messages.payloads("/config"))
    assert {
        sensor["state_topic"],
        problem["state_topic"],
        image["image_topic"],
        image["availability_topic"],
    } < topics
    assert [json.loads(each)["state"] for each in messages.payloads(sensor["state_topic"])][-2:] == [
        "ON",
        "OFF",
    ]


@pytest.mark.parametrize("limit", ["max_packet_size 20000", "message_size_limit 20000"])
def test_an_alert_too_large_for_the_broker_goes_without_its_picture(four_nodes, tmp_path, limit):
    pytest.importorskip("paho.mqtt")
    noise = Image.merge("RGB", [Image.effect_noise((400, 400), 60), *[Image.new("L", (400, 400))] * 2])
    noise.save(tmp_path / "noise.png")
    port = free_port()
    with mosquitto(tmp_path, port, limit), subscriber(port) as messages:
        flags = ("--hits", "1", "--mqtt", f"mqtt://127.0.0.1:{port}", "--no-home-assistant")
        with watching(four_nodes, tmp_path, tmp_path, *flags):
            [start] = eventually(lambda: messages.alerts)
    assert start["confirmed"] and "frame" not in start and not messages.payloads("/config")


def test_a_broker_that_retains_nothing_and_forbids_everything_at_first_loses_no_alert(
    four_nodes, inbox, tmp_path
):
    pytest.importorskip("paho.mqtt")
    port, rules = free_port(), tmp_path / "rules"
    rules.write_text("topic read #\n")
    with (
        mosquitto(tmp_path, port, "retain_available false", f"acl_file {rules}") as broker,
        subscriber(port) as messages,
        watching(four_nodes, tmp_path, inbox, "--mqtt", f"mqtt://127.0.0.1:{port}") as log,
    ):
        drop(inbox, RED, 3)
        log.expect("Not authorized. Alerts wait")
        rules.write_text("topic read #\ntopic write edgenode/+/+/alert\n")
        broker.send_signal(signal.SIGHUP)
        [start] = eventually(lambda: messages.alerts)
    assert start["frame"] and len(messages) == 1


def test_a_webhook_that_is_down_is_waited_for_and_a_refusal_blocks_nothing(four_nodes, inbox, tmp_path):
    port, statuses = free_port(), iter([401, 200, 422, 404, 200, 503, 200])
    flags = ("--webhook", f"http://127.0.0.1:{port}/secret-token", "--cooldown", "0", "--name", "refusals")
    with watching(four_nodes, tmp_path, inbox, *flags) as log:
        for colour in (RED, GREEN, RED, GREEN):
            drop(inbox, colour, 5)
        log.expect("cannot be reached")
        log.expect("has ended", 2)
        with webhook(lambda _: next(statuses), port) as (_, posted):
            eventually(lambda: len(posted) == 3)
    assert kinds(posted) == ["start", "start", "end"]
    assert "for good (HTTP status 422)" in log.text and "secret-token" not in log.text


def test_a_half_written_photo_is_reported_and_used_once_whole(four_nodes, inbox, tmp_path):
    photo = jpeg(RED)
    with (
        webhook() as (url, posted),
        watching(four_nodes, tmp_path, inbox, "--hits", "1", "--webhook", url) as log,
    ):
        (inbox / "day 1").mkdir()
        (inbox / "day 1/a\nb.jpg").write_bytes(photo[:-40])
        log.expect(r"day 1/a\nb.jpg is passed over")
        assert "start" not in kinds(posted)
        (inbox / "day 1/a\nb.jpg").write_bytes(photo)
        [start] = eventually(lambda: [alert for alert in posted if alert["type"] == "start"])
    assert start["file"] == "day 1/a\nb.jpg"


def test_a_snapshot_camera_that_freezes_or_fails_is_reported_and_survived(four_nodes, tmp_path):
    showing = {"content": jpeg(GREEN)}

    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def camera(request, _):
        said = parse_keqv_list(parse_http_list(request.headers.get("Authorization", "").partition(" ")[2]))
        if said.get("response") != md5(md5("admin", "cam", "hunter@2"), "n", md5("GET", request.path)):
            return 401, {"WWW-Authenticate": 'Digest realm="cam", nonce="n"'}, b""
        return (200, {}, showing["content"]) if showing["content"] else (500, {}, b"")

    with web_server(camera) as url, webhook() as (hook, posted):
        source = url.replace("//", "//admin:hunter%402@") + "/snap?key=hunter3"
        with watching(four_nodes, tmp_path, source, "--frozen", "1", "--webhook", hook) as log:
            for content, words in (
                (jpeg(GREEN), "frozen"),
                (b"", "HTTP status 500"),
                (b"<html>", "not a JPEG"),
            ):
                showing["content"] = content
                log.expect(words)
            showing["content"] = jpeg(RED)
            [start] = eventually(lambda: [alert for alert in posted if alert["type"] == "start"])
    assert start["source"] == url and "hunter" not in log.text + json.dumps(start | {"frame": ""})
    assert Image.open(io.BytesIO(base64.b64decode(start["frame"]))).getpixel((9, 9))[0] > 240


def test_a_motion_jpeg_stream_is_read_as_video_and_past_any_proxy(four_nodes, tmp_path, monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    over = threading.Event()

    def slow_camera():
        yield from [jpeg(RED)] * 3
        over.wait(60)

    with (
        web_server(lambda *_: motion_jpeg(slow_camera())) as url,
        watching(four_nodes, tmp_path, url, "--hits", "1", "--stall", "600") as log,
    ):
        log.expect("red, confirmed by")
        assert "Reconnecting" not in log.text
        over.set()
        log.expect("The stream ended")


def test_consensus_can_overrule_and_its_absence_cannot_silence(start_cluster, tmp_path, inbox):
    # Only node-0 takes blue for red, and it is sure enough to end the cascade alone.
    models = [colour_model(tmp_path / "odd.onnx", labels=("red", "green"), channels=[2, 1], sharpness=9)]
    models += [colour_model(tmp_path / f"{each}.onnx", labels=("red", "green")) for each in "abc"]
    cluster = start_cluster(models)
    home, doubtful, plain = cluster.node_folders()["node-0"].path, (0, 100, 255), (250, 0, 250)
    with webhook() as (url, posted), Client(cluster.folder.path) as client:
        cluster.down(["node-0"])
        tables = f"""
            [[watch]]
            source = "not-mounted"
            alert_on = ["red"]
            [[watch]]
            source = "{inbox}"
            name = "yard"
            alert_on = ["red"]
            webhook = "{url}"
            every_s = 0.1
            cooldown_s = 0
            timeout_s = 8
        """
        (home / "node.toml").write_text(tables)
        cluster.up()
        (said,) = eventually(lambda: client.status().nodes[0].problems)
        assert said.startswith("not-mounted-") and "not-mounted does not exist" in said
        drop(inbox, doubtful, 5)
        eventually(lambda: len(list(client.history())) == 3)
        assert {entry.label for entry in client.history()} == {"green"} and not posted
        drop(inbox, plain, 1)
        drop(inbox, GREEN, 5)
        eventually(lambda: len(posted) == 2)

        cluster.down(["node-2", "node-3"])
        drop(inbox, plain, 3)
        eventually(lambda: len(posted) == 3)
    assert [(alert["type"], alert["confirmed"]) for alert in posted] == [
        ("start", True),
        ("end", True),
        ("start", False),
    ]
    assert "certificate" not in posted[2] and posted[2]["reason"] and posted[2]["frame"]
    assert kinds(read_outbox(home / "watch/yard.sqlite", 9).alerts) == ["start", "end", "start", "overruled"]
    assert "not-mounted does not exist" in (home / "node.log").read_text()


def test_an_idle_cluster_and_its_watcher_write_nothing(start_cluster, tmp_path):
    directory, frames = start_cluster().folder.path, []

    def camera(*_):
        frames.append(None)
        return 200, {}, jpeg((0, 200 + 9 * (len(frames) % 5), 0))

    def files_after(more_frames):
        until = len(frames) + more_frames
        eventually(lambda: len(frames) >= until)
        return {path: path.stat().st_mtime_ns for path in [*directory.rglob("*"), log.path]}

    with web_server(camera) as url, watching(directory, tmp_path, url) as log:
        edgenode("classify", "-", "--mode", "consensus", "--dir", directory, input="P3 1 1 255 0 250 0 ")
        assert files_after(15) == files_after(40)


def test_a_video_file_is_sampled_by_its_own_clock(four_nodes, tmp_path):
    # At ten frames a second and one sample a second, only the second red spell spans three samples.
    colours = [RED] * 19 + [GREEN] * 61 + [RED] * 30 + [GREEN] * 50
    video = write_video(tmp_path / "a.mp4", [flat(colour, 32) for colour in colours])
    with webhook() as (url, posted):
        flags = ("--webhook", url, "--cooldown", "0", "--timeout", "30", "--dir", four_nodes)
        edgenode("watch", video, "--alert-on", "red", *flags)
    assert kinds(posted) == ["start", "end"] and posted[1]["cause"] == "it is no longer seen"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ((".", "--alert-on", "fire"), 2, "no class 'fire'"),
        ((".", "--alert-on", "red", "--hits", "9"), 2, "--hits is from 1 to 5"),
        (("rtsp:/admin:hunter2@camera", "--alert-on", "red"), 1, "does not exist"),
        ((__file__, "--alert-on", "red"), 1, "cannot be read|camera"),
    ],
)
def test_a_mistake_gets_one_sentence(four_nodes, arguments, status, words):
    said = edgenode("watch", *arguments, "--dir", four_nodes, status=status).stderr
    assert re.search(words, said.splitlines()[-1]) and "hunter2" not in said


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("av", [__file__]),
        ("paho", [".", "--mqtt", f"mqtt://127.0.0.1:{free_port()}"]),
        ("apprise", [".", "--notify", f"json://127.0.0.1:{free_port()}"]),
    ],
)
def test_a_missing_extra_is_named(four_nodes, tmp_path, monkeypatch, module, arguments):
    (tmp_path / f"{module}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    said = edgenode(
        "watch", *arguments, "--alert-on", "red", "--dir", four_nodes, status=1, cwd=tmp_path
    ).stderr
    assert "'camera' extra" in said
