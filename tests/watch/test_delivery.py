"""What each kind of destination receives, from alerts that are written here."""

import base64
import json
import logging
import re
from contextlib import closing

import pytest

from edgenode import alerts
from edgenode.problems import Problems
from edgenode.watch.delivery.destinations import notifiers, webhook_and_broker
from edgenode.watch.delivery.messages import title_and_body
from edgenode.watch.delivery.outbox import EVENTS, Outbox
from edgenode.watch.delivery.sender import AlertRefusedError, DeliveryError, Sender, delivering
from edgenode.watch.delivery.topics import MqttTopics
from edgenode.watch.delivery.webhook import WebhookDestination
from tests.programs import free_port, mosquitto
from tests.support import edgenode, eventually
from tests.watch.support import subscriber, web_server, webhook
from tests.watch.written_alerts import VOTED, WHOLE, settings, start


def notifier(server, scheme="json", rest="/hunter2"):
    pytest.importorskip("apprise")
    [destination] = notifiers(settings(notify=(server.replace("http", scheme) + rest,)), b"key")
    return destination


def recording(received, status=lambda body: 200, headers=None):
    def answer(request, body):
        received.append(body.decode() + request.path + str(request.headers))
        return status(body), headers or {}, b""

    return web_server(answer)


def message(request):
    return json.JSONDecoder().raw_decode(request)[0]


def test_people_get_a_sentence_and_the_marked_picture():
    with recording(received := []) as url:
        notifier(url).deliver(start())
        notifier(url).deliver(alerts.ending(start(), "the video ended"))
    first, last = map(message, received)
    assert first["title"] == "north_ridge: smoke"
    assert re.search("smoke at 2026-07-1.*87%.*confirmed by 3 of 4 voters", first["message"])
    assert [base64.b64decode(each["base64"]) for each in first["attachments"]] == [b"whole"]
    assert "the video ended" in last["message"] and not last["attachments"]


def test_names_cannot_become_tags_links_or_mentions():
    name = "<b>@everyone [a](b) *c* _d_ &lt; `e`\n"
    unconfirmed = start(watch=name, label=name, confirmed=False, reason=name)
    problem = alerts.new_alert("problem", "b", {"watch": name, "problem": "camera", "reason": name})
    for alert in (unconfirmed, alerts.ending(unconfirmed, "over"), problem):
        words = " ".join(title_and_body(alert))
        assert "everyone" in words and not re.search(r"[<>@\[\]*_&`\n]", words)
    assert "not confirmed" in title_and_body(unconfirmed)[1]


@pytest.mark.parametrize(
    ("scheme", "rest"), [("ntfy", "/topic?mode=private"), ("mmost", "/token"), ("gotify", "/token")]
)
def test_a_service_gets_the_text_and_no_address_of_anyone_else(scheme, rest):
    with recording(received := []) as url:
        notifier(url, scheme, rest).deliver(start())
    assert "smoke" in "".join(received) and "github" not in "".join(received).lower()


def test_a_notifier_follows_no_redirect_and_logs_no_secret(caplog):
    caplog.set_level(logging.DEBUG)
    with recording(elsewhere := []) as other, recording([], lambda _: 307, {"Location": other}) as url:
        with pytest.raises(AlertRefusedError, match="status 307") as failure:
            notifier(url).deliver(start())
        assert not elsewhere and "hunter2" not in caplog.text + str(failure.value)


@pytest.mark.parametrize("status", [413, 500])
def test_a_service_that_fails_on_pictures_gets_the_text(status):
    with recording(received := [], lambda body: status if b"base64" in body else 200) as url:
        destination = notifier(url)
        for _ in range(2 if status == 500 else 0):
            with pytest.raises(DeliveryError):
                destination.deliver(start())
        destination.deliver(start())
    assert not message(received[-1])["attachments"]


def test_a_service_can_refuse_for_good():
    with recording([], lambda _: 400) as url, pytest.raises(AlertRefusedError):
        notifier(url).deliver(start())


def test_a_queue_is_named_by_its_url_and_gives_none_of_it_away():
    pytest.importorskip("apprise")
    one, two = "json://me:hunter2@127.0.0.1/a", "json://me:hunter2@127.0.0.1/b"
    names = [each.kind for each in notifiers(settings(notify=(one, two, one)), b"key")]
    assert names[::-1] == [each.kind for each in notifiers(settings(notify=(two, one)), b"key")]
    assert len(set(names)) == 2 and all(re.fullmatch("json notifier [0-9a-f]{8}", each) for each in names)


@pytest.mark.parametrize("url", ["hunter2", "hunter2://hunter2", "tgram://hunter2"])
def test_a_bad_notify_url_gets_one_sentence_without_its_secret(four_nodes, tmp_path, url):
    pytest.importorskip("apprise")
    flags = ("--alert-on", "red", "--once", "--notify", url, "--dir", four_nodes)
    said = edgenode("watch", tmp_path, *flags, status=2).stderr
    assert "Apprise" in said and "hunter2" not in said and len(said.splitlines()) == 1


def test_a_webhook_that_finds_an_alert_too_large_keeps_its_main_pictures():
    with webhook(lambda alert: 413 if alert["earlier_frames"] else 200) as (url, posted):
        WebhookDestination(settings(webhook=url).webhook_url()).deliver(start())
    assert [(each["frame"], each["whole_frame"]) for each in posted] == [(VOTED, WHOLE)]


def test_a_class_is_on_while_any_of_its_events_is_open_and_a_problem_is_no_event(tmp_path):
    pytest.importorskip("paho.mqtt")
    port, problems, one, two = free_port(), Problems("a"), start("1"), start("2")
    problem = alerts.new_alert("problem", "3", {"problem": "camera", "reason": "It is dead."})
    queue = [one, two, alerts.ending(two, "over"), problem, alerts.ending(one, "over")]
    with (
        mosquitto(tmp_path, port),
        subscriber(port) as messages,
        closing(Outbox(tmp_path / "a.sqlite", problems)) as outbox,
    ):
        for alert in queue:
            outbox.add(alert, ["broker"], {EVENTS: {}})
        topics, table = MqttTopics(b"id", "m", "w"), settings(mqtt=f"mqtt://127.0.0.1:{port}")
        [broker] = webhook_and_broker(table, topics, outbox, problems)
        with delivering([Sender(broker, outbox, problems, problems.report)]):
            eventually(lambda: messages.alerts == queue)
    states = [json.loads(each) for each in messages.payloads("/state/smoke")]
    assert [each.get("event", each["state"]) for each in states] == ["OFF", "1", "2", "1", "OFF"]
    assert messages.payloads("/w/frame") == [b"whole"] * 2


def test_text_is_escaped_for_a_service_that_reads_html():
    with recording(received := []) as url:
        notifier(url, rest="/?format=html").deliver(start(watch="hill & dale"))
    assert "&amp;" in message(received[0])["message"]
