"""Brokers that speak only MQTT 3.1.1, and what a watcher leaves on a broker."""

import json
import socketserver
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from edgenode import limits
from edgenode.problems import Problems
from edgenode.watch.delivery.destinations import webhook_and_broker
from edgenode.watch.delivery.once import deliver_once
from edgenode.watch.delivery.outbox import Outbox
from edgenode.watch.delivery.sender import DeliveryError
from edgenode.watch.delivery.topics import MqttTopics
from tests.programs import free_port, mosquitto
from tests.support import eventually
from tests.watch.support import subscriber
from tests.watch.written_alerts import TOPICS, settings, start

single = pytest.importorskip("paho.mqtt.publish").single
CONNECT, PUBLISH = 1, 3


@contextmanager
def destination(folder, port, labels=("smoke",), **keys):
    table = settings(labels, mqtt=f"mqtt://127.0.0.1:{port}", **keys)
    with closing(Outbox(folder / "a.sqlite", Problems("a"))) as outbox:
        [broker] = webhook_and_broker(table, TOPICS, outbox, outbox.problems)
        with closing(broker):
            yield broker


def packets(stream):
    while first := stream.read(1):
        length, shift, byte = 0, 0, 128
        while byte & 128:
            byte = stream.read(1)[0]
            length, shift = length | (byte & 127) << shift, shift + 7
        yield first[0] >> 4, stream.read(length)


@contextmanager
def old_broker(answer_to_5, allows=lambda topic: True):
    """It hangs up on a subscription and on a topic that it does not allow. Gives its port and what it took."""
    taken = []

    class Session(socketserver.StreamRequestHandler):
        def handle(self):
            for kind, body in packets(self.rfile):
                end = 2 + int.from_bytes(body[:2], "big")
                if kind == CONNECT and body[end] == 4:
                    self.wfile.write(b"\x20\x02\x00\x00")
                elif kind == CONNECT and answer_to_5 is None:
                    continue
                elif kind == PUBLISH and allows(topic := body[2:end].decode()):
                    taken.append((topic, body[end + 2 :]))
                    self.wfile.write(b"\x40\x02" + body[end : end + 2])
                else:
                    self.wfile.write(answer_to_5 if kind == CONNECT else b"")
                    return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Session) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1], taken
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "answer",
    [b"\x20\x02\x00\x01", b"\x20\x02\x00\x02", b"\x20\x03\x00\x84\x00", b"", None],
    ids=["wrong version", "wrong client id", "wrong version in 5", "hang-up", "silence"],
)
def test_a_broker_that_turns_away_version_5_gets_the_alert(monkeypatch, answer):
    if answer is None:
        monkeypatch.setattr(limits, "BROKER_VERSION_TIMEOUT_S", 0.1)
    with old_broker(answer) as (port, taken):
        outcomes = deliver_once(alert := start(), settings(mqtt=f"mqtt://127.0.0.1:{port}"), TOPICS, ["mqtt"])
    assert outcomes["mqtt"].error is None
    assert [(topic, json.loads(payload)) for topic, payload in taken] == [(TOPICS.of("alert"), alert)]


def test_a_broker_that_hangs_up_on_all_but_the_alert_topic_gets_the_alert_whole(tmp_path):
    with (
        old_broker(b"", allows=lambda topic: topic.endswith("/alert")) as (port, taken),
        destination(tmp_path, port) as broker,
    ):
        for _ in range(20):
            with suppress(DeliveryError):
                broker.keep_connected()
                broker.deliver(alert := start())
                break
    assert [json.loads(payload) for _, payload in taken] == [alert]


@pytest.fixture
def port(tmp_path):
    with mosquitto(tmp_path, port := free_port()):
        yield port


def retained(port):
    with subscriber(port) as messages:
        single("last", "x", qos=1, hostname="127.0.0.1", port=port)
        eventually(lambda: messages.payloads("last"))
    return {topic: payload for topic, payload in messages if topic != "last"}


def test_entities_that_an_earlier_release_announced_go_when_the_settings_drop_them(tmp_path, port):
    neighbour = MqttTopics(b"id", "m", "w2")
    earlier = TOPICS.discovery(["fire"]) | {TOPICS.state("fire"): "{}"}
    for topic, payload in (earlier | neighbour.discovery(["fire"])).items():
        single(topic, payload, qos=1, retain=True, hostname="127.0.0.1", port=port)
    with subscriber(port) as messages, destination(tmp_path, port) as broker:
        eventually(lambda: broker.keep_connected() or [each[1] for each in messages].count(b"") == 2)
    left = retained(port).keys()
    assert not [topic for topic in left if "fire" in topic and "w2" not in topic]
    assert left >= {*neighbour.discovery(["fire"]), *TOPICS.discovery(["smoke"]), TOPICS.state("smoke")}


def test_entities_go_even_where_the_broker_forbids_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BROKER_MAX_HANGUPS", 1)
    with old_broker(b"") as (port, taken):
        for keys in ({"labels": ("smoke", "fire")}, {"home_assistant": False}):
            with destination(tmp_path, port, **keys) as broker:
                with suppress(DeliveryError):
                    broker.keep_connected()
                broker.keep_connected()
    left = {topic for topic, payload in dict(taken).items() if payload}
    assert left == {TOPICS.state("smoke"), TOPICS.of("availability"), TOPICS.of("problems")}


def test_one_delivery_leaves_the_watcher_alone_and_a_withdrawal_leaves_nothing(tmp_path, port):
    single(TOPICS.state("old"), "{}", qos=1, retain=True, hostname="127.0.0.1", port=port)
    with destination(tmp_path, port) as broker:
        broker.deliver(start())
        before = retained(port)
        table = settings(mqtt=f"mqtt://127.0.0.1:{port}")
        assert deliver_once(start("b", whole_frame="eA=="), table, TOPICS, ["mqtt"])["mqtt"].error is None
        assert retained(port) == before and before[TOPICS.of("availability")] == b"online"
        broker.close()
        broker.withdraw()
    assert retained(port) == {}
    with destination(tmp_path, free_port()) as broker, pytest.raises(DeliveryError):
        broker.withdraw()
