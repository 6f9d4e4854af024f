"""Real photos of forests and fires, from the camera to the receivers."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from edgenode import Client
from tests.conftest import running_cluster
from tests.programs import free_port, mediamtx, mosquitto
from tests.support import edgenode, eventually, json_lines
from tests.watch.fire_model import LABELS, fire_models
from tests.watch.support import rtsp_camera, subscriber, watching, webhook, write_video

pytest.importorskip("av")


@pytest.fixture(scope="module")
def cluster(shared_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("fire")
    with running_cluster(root / "cluster", fire_models(shared_data / "data/fire/train", root, 4)) as running:
        yield running.folder.path


@pytest.fixture(scope="module")
def photos(shared_data):
    """Ten of each class from the test split. Its first ten hold sunsets, which so small a model takes for fire."""
    return {
        label: [
            Image.open(file).convert("RGB")
            for file in sorted((shared_data / "data/fire/test" / label).iterdir())[10:20]
        ]
        for label in LABELS
    }


def scene(pictures, size=(320, 240)):
    return [np.asarray(picture.resize(size)) for picture in pictures]


def watch_file(cluster, video, *flags):
    arguments = (
        "--alert-on",
        "fire",
        "--every",
        "0.1",
        "--timeout",
        "30",
        "--dir",
        cluster,
        "--json",
        *flags,
    )
    return json_lines(edgenode("watch", video, *arguments))


def test_a_fire_on_an_rtsp_stream_is_one_certified_start_and_one_end(cluster, photos, tmp_path):
    forest, fire = scene(photos["nofire"]), scene(photos["fire"])
    rtsp, broker = free_port(), free_port()
    with (
        mediamtx(tmp_path, rtsp),
        mosquitto(tmp_path, broker),
        subscriber(broker) as messages,
        webhook() as (hook, posted),
        rtsp_camera(rtsp, forest) as camera,
    ):
        # No cooldown, which would hide a second start.
        flags = ("--webhook", hook, "--mqtt", f"mqtt://127.0.0.1:{broker}", "--cooldown", "0", "--stall", "3")
        source = f"rtsp://camera:hunter2@127.0.0.1:{rtsp}/cam"
        with watching(cluster, tmp_path, source, *flags, label="fire") as log:
            eventually(lambda: "is reading from path" in (tmp_path / "mediamtx.log").read_text())
            camera.show(forest, 25)
            assert not posted
            camera.show(fire, 20)
            eventually(lambda: posted)
            camera.show(forest, 15)
            eventually(lambda: len(posted) > 1 and len(messages.alerts) > 1)
            camera.show(())
            log.expect("stalled")
            camera.show(forest)
            log.expect("the camera is in order again")
        eventually(lambda: messages.payloads("/availability") == [b"online", b"offline"])

    assert log.process.returncode == 0
    assert posted == messages.alerts
    start, end = posted
    assert (start["type"], end["type"], start["label"]) == ("start", "end", "fire")
    # Which photo is voted on depends on timing, and these small models are split on some.
    assert start["confirmed"] == (not start["contested"]) == (len(start["backers"]) >= 3)
    assert start["event"] == end["event"] and start["id"] != end["id"]
    (tmp_path / "alerts.json").write_text(json.dumps(posted))
    (tmp_path / "frame.jpg").write_bytes(base64.b64decode(start["frame"]))
    edgenode(
        "verify",
        tmp_path / "alerts.json",
        "--cluster",
        cluster / "cluster.json",
        "--image",
        tmp_path / "frame.jpg",
    )

    assert any("stalled" in payload.decode() for payload in messages.payloads("/problems"))
    stored = b"".join(file.read_bytes() for file in (cluster / "watch").iterdir())
    assert b"hunter2" not in log.text.encode() + repr(messages).encode() + stored


def test_a_wrong_password_is_reported_and_not_shown(cluster, tmp_path):
    port = free_port()
    source = f"rtsp://camera:hunter3@127.0.0.1:{port}/cam"
    with mediamtx(tmp_path, port), watching(cluster, tmp_path, source, label="fire") as log:
        log.expect("401")
    assert "hunter3" not in log.text


def test_a_stray_frame_is_no_event(cluster, photos, tmp_path):
    forest = scene(photos["nofire"][:3])
    video = write_video(tmp_path / "stray.mp4", [*forest * 2, *scene(photos["fire"][:1]), *forest * 3])
    assert watch_file(cluster, video) == []
    assert [alert["type"] for alert in watch_file(cluster, video, "--hits", "1")] == ["start", "end"]


def test_a_fire_in_the_left_quarter_reaches_a_model_that_crops(cluster, photos, tmp_path):
    frame = photos["nofire"][0].resize((1920, 1080))
    frame.paste(photos["fire"][0].resize((480, 1080)))
    with Client(cluster) as client:
        assert client.classify(frame).label == "nofire"
    start, end = watch_file(cluster, write_video(tmp_path / "left.mp4", [np.asarray(frame)] * 3))
    assert (start["confirmed"], start["region"]) == (True, [0, 0, 1080, 1080])
    assert "whole_frame" in start and end["cause"] == "the video ended"
