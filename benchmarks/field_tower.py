"""Four small devices on slow links, three of them behind NAT, confirm a fire: also during a push, with packets lost."""

import base64
import contextlib
import itertools
import json
import os
import random
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import onnx

from benchmarks.field_sites import Finding, add_sites, await_health, join, soundness
from tests.hosts.deployment import new_deployment
from tests.hosts.modem import LinkQuality
from tests.watch.support import webhook

MEMORY_MB = 512
_FRAMES_APART_S = 60
_INBOXES = "inboxes"
# These only end a hang.
_FRAME_MAX_S, _ALERT_MAX_S, _PUSH_MAX_S = 300, 300, 1200


def measure(root, arguments):
    models, frames = sorted(arguments.models.glob("*.onnx")), sorted(arguments.frames.glob("*.jpg"))
    if len(models) < 4 or len(frames) <= arguments.skip:
        raise SystemExit(f"Error: give four models and some frames, not {len(models)} and {len(frames)}.")
    frames, quality = frames[arguments.skip :], LinkQuality(arguments.kbit, arguments.round_trip)
    with new_deployment(root, laptop_behind_nat=True) as deployment, contextlib.ExitStack() as stack:
        sites, server = add_sites(deployment, 4, True, MEMORY_MB), deployment.network.add_host()
        models = dict(zip(sites, models, strict=False))
        # A frame's access time shows that it was read, and the machine's own disk may not keep that.
        deployment.mount_tmpfs(root / _INBOXES, 1024)
        with server.entered():
            hook, received = stack.enter_context(webhook(host=server.ip))
        change_links = stack.enter_context(deployment.network.slowed([site.host for site in sites], quality))
        yield from _form(deployment, sites, models, random.Random(arguments.seed))

        def camera(name, site):
            return FedCamera(deployment, name, site, received).added(
                "--alert-on", arguments.alert_on, "--webhook", hook
            )

        yield from camera("north", sites[1]).see_fire(frames)

        change_links(replace(quality, loss_percent=arguments.loss))
        south, has_alerted = camera("south", sites[2]), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            targets = [sites[2], sites[3], sites[1]]
            pushing = pool.submit(_keep_pushing, deployment, targets, models, has_alerted)
            try:
                findings = list(south.see_fire(frames))
            finally:
                has_alerted.set()
            yield from findings
            yield pushing.result()

        for site in sites:
            cap = site.memory_cap
            measured = f"{cap.peak_bytes / 1e6:.0f} MB ({cap.resident_peak_bytes / 1e6:.0f} resident)"
            yield Finding(
                f"Peak memory of {site.name}",
                f"{measured}, {cap.oom_kills} killed",
                f"none killed at {MEMORY_MB} MB",
                not cap.oom_kills,
            )
        yield soundness(deployment, sites)


def _form(deployment, sites, models, rng):
    founder, *others = sites
    join(deployment, founder, models[founder])
    founder.start()
    joiners, starters, started = (
        rng.sample(others, len(others)),
        rng.sample(others, len(others)),
        time.monotonic(),
    )
    for site in joiners:
        join(deployment, site, models[site])
    yield Finding(f"{_names(joiners)} join before any runs", f"{time.monotonic() - started:.0f} s")
    started = time.monotonic()
    for site in starters:
        site.start()
    await_health(deployment, sites)
    yield Finding(
        f"{_names(starters)} start, and the laptop sees four vote", f"{time.monotonic() - started:.0f} s"
    )


def _names(sites):
    return ", ".join(site.name for site in sites)


def _keep_pushing(deployment, targets, models, stopping):
    """One push after another, so that one is under way whenever the fire is seen."""
    times_s, failure = [], None
    for number, site in enumerate(itertools.cycle(targets)):
        # A node need not be sent a file that it has.
        model = onnx.load(models[site])
        model.doc_string = f"push {number}"
        onnx.save(model, path := deployment.root / "pushed.onnx")
        started = time.monotonic()
        try:
            deployment.laptop.edgenode("model", "push", path, "--node", site.name, timeout=_PUSH_MAX_S)
            times_s.append(time.monotonic() - started)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            failure = " ".join(str(error).split())
        if failure or stopping.is_set():
            break
    measured = f"{len(times_s)} done, the slowest in {max(times_s, default=0):.0f} s"
    work = f"Pushes of {path.stat().st_size / 1000:.0f} kB meanwhile"
    return Finding(work, f"{measured}; then {failure}" if failure else measured, "all finish", not failure)


class FedCamera:
    """A folder camera that is given each frame once its watcher has read the one before."""

    def __init__(self, deployment, name, site, received):
        self._laptop, self._name, self._site, self._received = deployment.laptop, name, site, received
        self._inbox, self._saved = deployment.root / _INBOXES / name, deployment.root / name
        self._inbox.mkdir()
        self._saved.mkdir()

    def added(self, *flags):
        self._laptop.edgenode("camera", "add", self._name, self._inbox, "--node", self._site.name, *flags)
        return self

    def see_fire(self, frames):
        work, read_at = f"Camera {self._name} on {self._site.name}", {}
        started, before = time.monotonic(), self._site.host.wire_bytes()
        first_taken = time.time() - _FRAMES_APART_S * len(frames)
        for number, frame in enumerate(frames):
            if self._alert() or not self._feed(frame, first_taken + _FRAMES_APART_S * number):
                break
            read_at[frame.name] = time.monotonic()
        alert = _awaited(self._alert, _ALERT_MAX_S)
        now, sent = time.monotonic(), self._site.host.wire_bytes().since(before).sent
        yield Finding(
            f"{work}: frames read",
            f"{len(read_at)} in {now - started:.0f} s, with {sent / 1000:,.0f} kB sent",
        )
        if not alert:
            yield Finding(f"{work}: alert", "none", "confirmed", False)
            return
        verdict = (
            f"confirmed by {len(alert['backers'])}"
            if alert["confirmed"]
            else f"unconfirmed ({alert['reason']})"
        )
        delivered = (
            f"at the server {now - read_at.get(alert['file'], now):.0f} s after {alert['file']} was read"
        )
        yield Finding(f"{work}: alert", f"{verdict}, {delivered}", "confirmed", alert["confirmed"])
        yield self._verify(work, alert)

    def _alert(self):
        starts = (
            each for each in list(self._received) if (each["watch"], each["type"]) == (self._name, "start")
        )
        return next(starts, None)

    def _feed(self, frame, taken):
        """Whether it was read."""
        draft, path = self._inbox / ".draft", self._inbox / frame.name
        shutil.copyfile(frame, draft)
        os.utime(draft, (taken, taken))
        draft.rename(path)
        return _awaited(lambda: path.stat().st_atime > taken + 1 or self._alert(), _FRAME_MAX_S)

    def _verify(self, work, alert):
        (text := self._saved / "alert.json").write_text(json.dumps(alert))
        (picture := self._saved / "frame.jpg").write_bytes(base64.b64decode(alert["frame"]))
        done = self._laptop.edgenode("verify", text, "--image", picture, status=None)
        said = " ".join((done.stdout + done.stderr).split()) if done.returncode else "valid"
        return Finding(f"{work}: certificate", said, "valid", not done.returncode)


def _awaited(condition, timeout_s):
    """The first true value of `condition()`, or else its last."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value
