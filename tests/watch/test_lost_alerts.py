"""No alert is given up without a problem that shows, and none blocks later ones for ever."""

import json
import sqlite3
import threading
import time
from contextlib import closing, contextmanager

import pytest

from edgenode import limits
from edgenode.problems import Problems
from edgenode.watch.delivery.destinations import notifiers, webhook_and_broker
from edgenode.watch.delivery.losses import review_losses
from edgenode.watch.delivery.once import deliver_once
from edgenode.watch.delivery.outbox import Outbox, read_outbox
from edgenode.watch.delivery.sender import DeliveryError, Sender, UnreachableDestinationError, delivering
from edgenode.watch.delivery.stuck import StuckAlert
from tests.programs import free_port
from tests.support import eventually
from tests.watch.support import web_server, webhook
from tests.watch.written_alerts import TOPICS, end, settings, start

QUEUE = [start("a"), start("b"), end("a"), end("b")]


@pytest.fixture
def outbox(tmp_path):
    with closing(Outbox(tmp_path / "a.sqlite", Problems("a"))) as opened:
        yield opened


@pytest.fixture
def impatient(monkeypatch):
    for name in ("DELIVERY_RETRY_MIN_S", "DELIVERY_HOLD_S"):
        monkeypatch.setattr(limits, name, 0)


@contextmanager
def sending(outbox, url, queue, before=lambda alert: None):
    for alert in queue:
        outbox.add(alert, ["webhook"], {})
    [hook] = webhook_and_broker(settings(webhook=url), TOPICS, outbox, outbox.problems)
    with delivering([Sender(hook, outbox, outbox.problems, outbox.problems.report, before)]):
        yield


def deliver_all(outbox, url, queue, **keys):
    with sending(outbox, url, queue, **keys):
        assert not outbox.flush(["webhook"], 60)


def ids(alerts):
    return [each["id"] for each in alerts]


def hang_up():
    raise ConnectionResetError


def post(url):
    return deliver_once(start(), settings(webhook=url), TOPICS, ["webhook"])["webhook"]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_a_refusal_unless_it_only_adds_a_slash(status):
    asked, places = [], []

    def answer(request, body):
        asked.append((request.command, request.path, bool(body), "Authorization" in request.headers))
        return (status, {"Location": places[-1]}, b"") if request.path == "/hook?key=1" else (200, {}, b"")

    with web_server(answer) as url, web_server(answer) as other:
        hook = url.replace("//", "//me:hunter2@") + "/hook?key=1"
        for place in (
            f"{other}/hook/",
            url.replace("127.0.0.1", "localhost") + "/hook/",
            "/login",
            "http://a:b",
        ):
            places.append(place)
            outcome = post(hook)
            assert outcome.is_final and f"status {status}, a redirect" in outcome.error
        assert len(asked) == len(places)
        places.append("/hook/")
        assert (post(hook).error is None) == (status != 303)
    assert asked[-1] == ("POST", "/hook?key=1" if status == 303 else "/hook/?key=1", True, True)


@pytest.mark.parametrize("fail", [lambda: 500, hang_up], ids=["500", "hang-up"])
def test_an_alert_that_keeps_failing_is_passed_and_given_up_with_a_problem(outbox, impatient, fail):
    announced = []
    with webhook(lambda alert: fail() if alert["id"] == "a-start" else 200) as (url, posted):
        deliver_all(outbox, url, QUEUE, before=announced.append)
    assert ids(posted) == ["b-start", "b-end", "a-end"]
    assert sorted(ids(announced)) == sorted(ids(QUEUE))
    assert "a-start, which is given up" in outbox.problems.by_subject()["delivery"]


def test_an_alert_that_is_too_large_to_be_answered_in_time_goes_without_pictures(
    outbox, impatient, monkeypatch
):
    monkeypatch.setattr(limits, "DELIVERY_TIMEOUT_S", 0.2)
    # On a busy machine the small form may time out too, and has to be tried again.
    monkeypatch.setattr(limits, "DELIVERY_LONG_HOLD_S", 0)
    never = threading.Event()
    with webhook(lambda alert: (never.wait() and 500) if "frame" in alert else 200) as (url, posted):
        deliver_all(outbox, url, [start()])
        never.set()
    assert set(ids(posted)) == {"a-start"}
    assert "without its pictures" in outbox.problems.by_subject()["delivery"]


@pytest.mark.parametrize("status", [401, 500])
def test_a_destination_that_fails_on_everything_loses_nothing_and_gets_it_in_order(outbox, impatient, status):
    answers = iter([status] * 12)
    with webhook(lambda _: next(answers, 200)) as (url, posted):
        deliver_all(outbox, url, QUEUE)
    assert posted == QUEUE and not outbox.problems.current()


def test_later_alerts_wait_longer_behind_an_answer_that_blames_no_alert():
    waiting = dict(enumerate(QUEUE))

    def tried(may_be_its_fault):
        stuck = StuckAlert(0, 0)
        choices = {
            second: stuck.after_failure(waiting, may_be_its_fault, second) for second in range(0, 330, 10)
        }
        return {second: number for second, number in choices.items() if number is not None}

    assert tried(True) == {20: 0, 30: 1, 40: 2, 320: 0}
    assert tried(False) == {300: 0, 310: 1}


def test_a_notifier_tells_a_service_that_is_down_from_one_that_hangs_up():
    pytest.importorskip("apprise")
    with web_server(lambda *_: hang_up()) as url:
        urls = (url.replace("http", "json"), f"json://127.0.0.1:{free_port()}")
        for each, expected in zip(
            notifiers(settings(notify=urls), b"key"),
            (DeliveryError, UnreachableDestinationError),
            strict=True,
        ):
            with pytest.raises(DeliveryError) as failure:
                each.deliver(start())
            assert failure.type is expected


def subjects_after(outbox, seconds, named=("webhook",)):
    review_losses(outbox, named, time.time() + seconds)
    return list(outbox.problems.by_subject())


@pytest.mark.parametrize(
    ("limit", "value", "lost"),
    [("OUTBOX_MAX_ALERTS", 1, "alerts"), ("OUTBOX_MAX_BYTES", len(json.dumps(QUEUE[:2])) - 9, "pictures")],
)
def test_a_full_outbox_is_a_problem_until_nothing_waits(outbox, monkeypatch, limit, value, lost):
    monkeypatch.setattr(limits, limit, value)
    for alert in QUEUE[:2]:
        outbox.add(alert, ["webhook"], {})
    assert f"oldest {lost} are dropped" in outbox.problems.by_subject()["outbox"]
    assert subjects_after(outbox, 86_400) == ["outbox"]
    for number in outbox.waiting("webhook"):
        outbox.settle(number, "webhook", "delivered")
    assert subjects_after(outbox, 86_400) == []


@pytest.mark.parametrize(
    ("column", "expected"), [("body", [("a", False), ("b", True)]), ("head", [("b", True)])]
)
def test_a_damaged_alert_is_a_problem_and_what_is_left_goes_out(tmp_path, column, expected):
    path = tmp_path / "a.sqlite"
    with closing(Outbox(path, Problems("a"))) as outbox:
        for alert in QUEUE[:2]:
            outbox.add(alert, ["webhook"], {})
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE alerts SET {column} = '[1]' WHERE number = 1")
    with closing(Outbox(path, Problems("a"))) as outbox, webhook() as (url, posted):
        deliver_all(outbox, url, [])
    assert [(each["event"], "frame" in each) for each in posted] == expected
    assert "is damaged" in outbox.problems.by_subject()["outbox file"]


def test_a_damaged_outbox_is_a_problem_for_an_hour_even_after_a_restart(tmp_path):
    (path := tmp_path / "a.sqlite").write_bytes(b"junk" * 999)
    Outbox(path, Problems("a")).close()
    with closing(Outbox(path, Problems("a"))) as outbox:
        with delivering([], outbox):
            assert "kept as a.damaged" in outbox.problems.by_subject()["outbox file"]
        assert subjects_after(outbox, 1800) and not subjects_after(outbox, 3600)


def test_alerts_for_a_destination_that_left_the_settings_are_a_problem_until_given_up(outbox, tmp_path):
    outbox.add(start(), ["broker"], {})
    with webhook() as (url, _), sending(outbox, url, []):
        assert "wait for the broker" in eventually(outbox.problems.by_subject)["old destination"]
    assert subjects_after(outbox, 0, named=["broker"]) == []
    assert subjects_after(outbox, 0) and subjects_after(outbox, 1800) and outbox.waiting("broker")
    assert not subjects_after(outbox, 3601)
    assert "given up" in read_outbox(tmp_path / "a.sqlite", 1).alerts[0]["delivery"]["broker"]
