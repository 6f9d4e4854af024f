"""What people get from each service, at stand-ins that keep the service's documented rules."""

import json
import socketserver
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from urllib.parse import unquote_plus

import pytest

from edgenode import alerts
from edgenode.alerts import TEST
from edgenode.watch.delivery.chats import chat_form
from edgenode.watch.delivery.once import DeliveryOutcome, deliver_once
from tests.programs import free_port
from tests.watch.support import web_server, webhook
from tests.watch.written_alerts import TOPICS, WHOLE, end, settings, start

SLACK = "/services/T0AAA/B0BBB/hunter2"
DISCORD = "/api/webhooks/123456789012345678/" + "hunter2-" * 9
DELIVERED = DeliveryOutcome(None, is_final=False)


def send(alert, url, key="notify 1"):
    table = settings(webhook=url) if key == "webhook" else settings(notify=(url,))
    return deliver_once(alert, table, TOPICS, [key])[key]


def parts(request, body):
    """Of a multipart form, by name."""
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    form = message_from_bytes(head + body, policy=policy.default).iter_parts()
    return {
        each.get_param("name", header="content-disposition"): each.get_payload(decode=True) for each in form
    }


@contextmanager
def discord(takes_files=True):
    shown = []

    def answer(request, body):
        files = parts(request, body) if "multipart" in request.headers["Content-Type"] else {}
        message = json.loads(files.pop("payload_json", body))
        if not 0 < len(message.get("content", "")) <= 2000 or (files and not takes_files):
            return 400, {}, b'{"message": "Cannot send an empty message", "code": 50006}'
        shown.append((message, files, request.path))
        return 200 if "wait=true" in request.path else 204, {}, b""

    with web_server(answer) as url:
        yield url + DISCORD, shown


@pytest.mark.parametrize("key", ["webhook", "notify 1"])
def test_slack_gets_a_sentence(key):
    shown = []

    def slack(request, body):
        if request.headers["Content-Type"] != "application/json" or not json.loads(body).get("text"):
            return 400, {}, b"no_text"
        shown.append(json.loads(body)["text"])
        return 200, {}, b"ok"

    with web_server(slack) as url:
        assert send(start(watch="hill & dale <!here>"), url + SLACK, key) == DELIVERED
    [text] = shown
    assert "hill &amp; dale" in text and "saw smoke" in text and "<" not in text


@pytest.mark.parametrize("key", ["webhook", "notify 1"])
def test_discord_gets_the_sentence_and_the_picture_in_one_message(key):
    with discord() as (url, shown):
        assert send(start(), f"{url}?thread_id=7", key) == send(end(), url, key) == DELIVERED
    (first, picture, path), (last, none, _) = shown
    assert "saw smoke" in first["content"] and picture == {"files[0]": b"whole"}
    assert first["allowed_mentions"] == {"parse": []} and path.endswith("?thread_id=7&wait=true")
    assert "has ended" in last["content"] and not none


def test_discord_gets_the_sentence_when_it_refuses_the_picture():
    with discord(takes_files=False) as (url, shown):
        assert send(start(), url) == DELIVERED
    assert "saw smoke" in shown[0][0]["content"]


def test_a_chat_is_known_by_its_host_and_a_programs_webhook_is_not_taken_for_one():
    for url, key in {
        "https://hooks.slack.com/triggers/T1/2/x": "text",
        "https://canary.discord.com/api/v10/webhooks/1/x": "content",
        "https://discordapp.com/api/webhooks/1/x/slack": "text",
    }.items():
        assert key in chat_form(url)(url, end())["json"]
    for url in ("http://nas/api/webhooks/1/x", "http://nas/services/alerts", "http://discord.com.lan/a"):
        assert chat_form(url) is None


def test_ntfy_gets_the_sentence_and_the_picture():
    pytest.importorskip("apprise")
    shown = []

    def ntfy(request, body):
        shown.append((request.path, unquote_plus(request.path) + request.headers.get("X-Message", ""), body))
        return 200, {}, b"{}"

    with web_server(ntfy) as url:
        assert send(start(), url.replace("http", "ntfy") + "/fires?mode=private") == DELIVERED
    [(path, message, body)] = shown
    assert path.startswith("/fires?filename=a-start.jpg") and "saw smoke" in message and body == b"whole"


def test_telegram_gets_the_sentence_and_the_picture(monkeypatch):
    plugin, shown = pytest.importorskip("apprise.plugins.telegram").NotifyTelegram, []

    def telegram(request, body):
        shown.append((request.path, parts(request, body)))
        return 200, {}, b'{"ok": true, "result": {}}'

    with web_server(telegram) as url:
        monkeypatch.setattr(plugin, "notify_url", f"{url}/bot")
        assert send(start(), "tgram://123456789:hunter2/42") == DELIVERED
    [(path, form)] = shown
    assert path.endswith("/sendPhoto") and (form["chat_id"], form["photo"]) == (b"42", b"whole")
    assert b"smoke" in form["caption"] and b"87%" in form["caption"]


def test_a_mail_has_the_sentence_and_the_picture():
    pytest.importorskip("apprise")
    mails = []

    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    mails.append(b"".join(iter(self.rfile.readline, b".\r\n")))
                self.wfile.write(b"250 ok\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=a@example.org&to=b@example.org"
        assert send(start(), url) == DELIVERED
    mail = message_from_bytes(mails[0], policy=policy.default)
    assert mail["Subject"] == "north_ridge: smoke" and "saw smoke" in mail.get_body(["plain"]).get_content()
    assert [each.get_content() for each in mail.iter_attachments()] == [b"whole"]


def test_a_trial_says_that_it_is_one_and_each_destination_has_its_own_outcome():
    trial = alerts.new_alert(TEST, "t", {"watch": "gate", "whole_frame": WHOLE})
    with discord() as (chat, shown), webhook(lambda _: 422) as (hook, _):
        down = f"http://127.0.0.1:{free_port()}{SLACK}"
        table = settings(webhook=hook, notify=(chat, down, "hunter2://hunter2", chat))
        outcomes = deliver_once(trial, table, TOPICS, ["webhook", "mqtt", "notify 1", "notify 2", "notify 3"])
    [(message, files, _)] = shown
    assert "only a trial" in message["content"] and files == {"files[0]": b"whole"}
    assert outcomes.pop("notify 1") == DELIVERED and "hunter2" not in str(outcomes)
    finals = {key: each.is_final for key, each in outcomes.items() if each.error}
    assert finals == {"webhook": True, "mqtt": False, "notify 2": False, "notify 3": False}
