"""Whatever keeps a watcher from seeing, or its alerts from arriving, is told to someone."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count, pairwise

import pytest

from edgenode import Client, limits
from edgenode.cluster.folder import Folder
from edgenode.errors import UnavailableError
from edgenode.problems import Problems
from edgenode.settings.watch import WatchSettings
from edgenode.watch.delivery.outbox import Outbox, read_outbox
from edgenode.watch.delivery.publisher import AlertPublisher
from edgenode.watch.problem_alerts import ProblemAlerts, ProblemDebouncer
from edgenode.watch.watcher import UndeliveredError, watch
from tests.support import colour_model, edgenode, eventually, flat, json_lines
from tests.watch.support import GREEN, RED, jpeg, web_server, webhook, write_video


@pytest.fixture
def impatient(monkeypatch):
    for name in (
        "PROBLEM_ALERT_AFTER_S",
        "RECOVERY_MIN_S",
        "DELIVERY_RETRY_MAX_S",
        "REPLAY_CLUSTER_TIMEOUT_S",
    ):
        monkeypatch.setattr(limits, name, 0.2)


@contextmanager
def watcher(directory, base, source, keep_trying=False, **keys):
    """In a thread, so that limits can be shortened. Gives its problems, what it announces, and its future."""
    settings = WatchSettings(str(source), ("red",), **{"every_s": 0.05, "timeout_s": 30} | keys)
    stopping, problems, said = threading.Event(), Problems("a"), []
    with ThreadPoolExecutor() as pool:
        arguments = (Folder(directory), settings, base, stopping, problems, said.append, keep_trying)
        try:
            yield problems, said, pool.submit(watch, *arguments)
        finally:
            stopping.set()


def told(alerts, subject=None):
    return [each["type"] for each in alerts if subject in (None, each.get("problem"))]


@pytest.fixture
def fire_photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(6):
        (folder / f"{number}.jpg").write_bytes(jpeg((250 - 9 * number, 0, 0)))
    return folder


def changes(is_failing, seconds):
    """The seconds at which a problem opens or closes."""
    debouncer, states = ProblemDebouncer(), [False]
    for second in range(seconds):
        states.append(debouncer.update(states[-1], is_failing(second), second))
    return [second for second, (before, after) in enumerate(pairwise(states)) if before != after]


def test_blips_give_no_alert_and_a_camera_that_mostly_fails_gives_one():
    assert changes(lambda second: second % 60 < 3, 3600) == []
    assert len(changes(lambda second: second % 4 > 0, 3600)) == 1


@pytest.mark.parametrize("period_s", [7, 20, 120, 1000])
def test_a_flapping_camera_gives_few_alerts_and_a_quiet_day_restores_prompt_ones(period_s):
    hours = 5 * 3600
    seconds = changes(lambda at: (at < hours and at % period_s < 6) or 80_000 <= at < 80_020, 81_000)
    assert len([each for each in seconds if each < hours]) <= 20 + 2 * hours / limits.RECOVERY_MAX_S
    assert seconds[-2:] == [80_005, 80_021]


def test_a_dead_camera_is_told_once_across_a_restart_and_then_its_recovery(four_nodes, tmp_path, impatient):
    answers, shades = [(500, {}, b"")], count()

    def camera(*_):
        return answers[-1] or (200, {}, jpeg((0, 200 + 9 * (next(shades) % 5), 0)))

    with web_server(camera) as url, webhook() as (hook, posted):
        with watcher(four_nodes, tmp_path, url, webhook=hook) as (_, said, _):
            eventually(lambda: posted and said)
        answers.append((404, {}, b""))
        with watcher(four_nodes, tmp_path, url, webhook=hook) as (problems, again, _):
            eventually(lambda: "404" in str(problems.current()))
            assert not again
            answers.append(None)
            eventually(lambda: len(posted) > 1)
    problem, recovered = posted
    assert posted == said + again and told(posted, "camera") == ["problem", "recovered"]
    assert problem["event"] == recovered["event"] and "status 500" in problem["reason"]
    assert problem["reason"] == problem["cause"] == recovered["reason"] == recovered["cause"]


def test_a_source_that_cannot_start_under_a_node_is_told_and_recovers(four_nodes, tmp_path, impatient):
    with webhook() as (hook, posted):
        with watcher(four_nodes, tmp_path, "later", keep_trying=True, webhook=hook):
            assert "does not exist" in eventually(lambda: posted)[0]["reason"]
        (tmp_path / "later").mkdir()
        with watcher(four_nodes, tmp_path, "later", keep_trying=True, webhook=hook):
            eventually(lambda: len(posted) > 1)
    assert told(posted, "source") == ["problem", "recovered"]


def test_a_problem_that_its_caller_debounces_keeps_its_order_and_facts(tmp_path):
    said, head = [], {"watch": "a", "source": "b", "member": "c"}
    for _ in range(2):
        with closing(Outbox(tmp_path / "a.sqlite", problems := Problems("a"))) as outbox:
            alerts = ProblemAlerts(problems, AlertPublisher(outbox, [], head, said.append))
            alerts.report_now("picture", "It is black.", {"file": "1.jpg"})
            alerts.clear_now("picture", {"file": "2.jpg"})
            alerts.clear_now("picture", {"file": "3.jpg"})
            alerts.report_now("picture", "It is white.", {"file": "4.jpg"})
            alerts.report_now("picture", "It is frozen.", {"file": "5.jpg"})
            assert problems.current() == ["It is frozen."]
    assert told(said) == ["problem", "recovered", "problem", "recovered", "problem"]
    assert [each["file"][0] for each in said] == list("12424")


def test_a_replay_ends_its_events_and_tells_what_is_still_wrong(four_nodes, fire_photos):
    (fire_photos / "9.jpg").write_bytes(jpeg(RED)[:-40])
    with webhook() as (hook, posted):
        flags = ("--once", "--interval", 1, "--webhook", hook, "--timeout", 30, "--dir", four_nodes, "--json")
        printed = json_lines(edgenode("watch", fire_photos, "--alert-on", "red", *flags))
    assert printed == posted and told(posted) == ["start", "end", "problem"]
    assert posted[1]["cause"] == "the photos ended" and "9.jpg" in posted[2]["reason"]


def test_a_replay_gives_up_on_a_cluster_that_is_down(start_cluster, tmp_path, fire_photos, impatient):
    cluster = start_cluster([colour_model(tmp_path / "m.onnx")])
    cluster.down()
    with webhook() as (hook, posted):
        keys = {"once": True, "webhook": hook, "timeout_s": 0.5}
        with watcher(cluster.folder.path, tmp_path, fire_photos, **keys) as (_, _, done):
            assert isinstance(done.exception(60), UnavailableError)
    assert told(posted) == told(posted, "cluster") == ["problem"]


def test_a_video_whose_alerts_are_refused_fails(four_nodes, tmp_path):
    video = write_video(tmp_path / "a.mp4", [flat((250 - number, 0, 0), 32) for number in range(8)])
    with webhook(lambda _: 400) as (hook, _):
        flags = ("--every", 0.1, "--webhook", hook, "--timeout", 30, "--dir", four_nodes, "--json")
        done = edgenode("watch", video, "--alert-on", "red", *flags, status=1)
    assert "The webhook refused alert" in done.stderr.splitlines()[-1]
    assert [each["cause"] for each in json_lines(done) if each["type"] == "end"] == ["the video ended"]
    assert told(json_lines(done), "webhook") == ["problem"]


def test_a_refusal_is_told_to_the_others_and_stays_until_an_alert_is_accepted(
    four_nodes, tmp_path, fire_photos
):
    pytest.importorskip("apprise")
    statuses, titles = [400], []
    (calm := tmp_path / "calm").mkdir()
    (calm / "a.jpg").write_bytes(jpeg(GREEN))

    def service(_, body):
        titles.append(json.loads(body)["title"])
        return statuses[-1], {}, b""

    with web_server(service) as url, webhook() as (hook, posted):
        keys = {"name": "refused", "once": True, "interval_s": 1, "webhook": hook}
        keys["notify"] = (url.replace("http", "json"),)
        with watcher(four_nodes, tmp_path, fire_photos, **keys) as (_, _, done):
            assert isinstance(done.exception(60), UndeliveredError)
        statuses.append(200)
        with watcher(four_nodes, tmp_path, calm, **keys) as (problems, said, done):
            done.result(60)
        assert "refused alert" in problems.current()[0] and not said
        with watcher(four_nodes, tmp_path, fire_photos, **keys) as (problems, _, done):
            done.result(60)
    assert not problems.current() and not [title for title in titles if "notifier" in title]
    assert [each["type"] for each in posted if "problem" in each] == ["problem", "recovered"]


def test_a_refusal_shows_in_a_nodes_status(start_cluster, tmp_path):
    cluster, shades = start_cluster([colour_model(tmp_path / "m.onnx")]), count()
    cluster.down()
    home, colours = cluster.node_folders()["node-0"].path, [RED, (230, 0, 0)]
    camera = web_server(lambda *_: (200, {}, jpeg(colours[next(shades) % 2])))
    with camera as url, webhook(lambda _: 400) as (hook, _), Client(cluster.folder.path) as client:
        table = f'source = "{url}"\nname = "gate"\nalert_on = ["red"]\nevery_s = 0.1\nwebhook = "{hook}"'
        (home / "node.toml").write_text(f"[[watch]]\n{table}\n")
        cluster.up()
        eventually(lambda: "gate: The webhook refused alert" in str(client.status().nodes[0].problems))
    assert told(read_outbox(home / "watch/gate.sqlite", 9).alerts, "webhook") == ["problem"]
