"""Twenty cameras and their events. Alerts and marks are real records, but the 20 watchers are stand-ins."""

import shutil
from datetime import datetime, timedelta, timezone
from functools import cache

from edgenode import alerts
from edgenode.cluster.folder import Folder
from edgenode.errors import UnavailableError
from edgenode.fleet.cameras import CameraFrame, CameraStatus
from edgenode.fleet.fleet import Fleet
from edgenode.problems import Problems
from edgenode.records.events import alert_draft
from edgenode.watch.archive import AlertArchive
from edgenode.watch.pictures import alert_pictures, as_jpeg
from tests.scene.landscapes import landscape, painted, photos

MARKUP = "<img src=x onerror=alert(1)>"
NAMES = [*(f"tower-{number}" for number in range(19)), f"{MARKUP}{'w' * 30}"]
SIZE, PLUME = (320, 180), (200, 40, 230, 90)
FIRST_TIME = datetime(2026, 6, 1, tzinfo=timezone.utc)


@cache
def view(camera, has_smoke=False):
    scene = landscape(NAMES.index(camera), SIZE)
    return next(photos([painted(scene, PLUME, (220, 220, 220), 0.7) if has_smoke else scene]))


class Towers:
    """A folder of its own in a cluster. Event n is at camera n % 20, n hours after FIRST_TIME."""

    def __init__(self, cluster_folder, directory):
        shutil.copytree(cluster_folder / "keys", directory / "keys")
        shutil.copy(cluster_folder / "cluster.json", directory)
        self.directory, self._archive = directory, AlertArchive(Folder(directory), Problems("towers"))
        self.member = self._archive.author.member.name
        self.frame_numbers, self.masks, self.frames_sent = dict.fromkeys(NAMES, 1), {}, []
        self.problems = {"tower-3": "The stream has stalled.", "tower-4": "Its watcher does not answer."}
        self.unwatched, self.failure = {"tower-4"}, None

    def add_events(self, numbers, **keywords):
        """In one transaction, since a thousand flushes would take long."""
        told = [alert for number in numbers for alert in self._alerts(number, **keywords)]
        drafts = [alert_draft(alert, (), is_shared=False) for alert in told]
        self._archive.store.add([(self._archive.author.sign(each), each.attachments) for each in drafts])

    def _alerts(self, number, *, kind=alerts.START, is_open=False, has_pictures=False, **facts):
        camera, time = NAMES[number % len(NAMES)], FIRST_TIME + timedelta(hours=number)
        seen = {"label": "smoke", "confidence": 0.87, "confirmed": True, "file": f"photo-{number}.jpg"}
        seen |= {"backers": ["node-0"], "nodes": ["node-0"]}
        facts = {"watch": camera, "member": self.member, **seen, **facts}
        pictures = {}
        if has_pictures:
            whole = view(camera, True)
            pictures = alert_pictures(as_jpeg(whole.crop(PLUME)), whole, PLUME, [view(camera)] * 2)
        yield alerts.new_alert(kind, f"e{number}", facts | pictures) | {"time": time.isoformat()}
        if not is_open and kind != alerts.OVERRULED:
            closing = alerts.END if kind == alerts.START else alerts.RECOVERED
            end = alerts.new_alert(closing, f"e{number}", facts | {"cause": "it is no longer seen"})
            yield end | {"time": (time + timedelta(minutes=9)).isoformat()}

    def open_fleet(self, directory):
        fleet = Fleet(directory)
        if directory == self.directory:
            vars(fleet).update(
                cameras=self._cameras, frame=self._frame, mask=self._mask, set_mask=self._set_mask
            )
        return fleet

    def _cameras(self):
        if self.failure:
            raise UnavailableError(self.failure)
        return [
            CameraStatus(
                name=name,
                node=self.member,
                ok=name not in self.problems,
                problems=[self.problems[name]] if name in self.problems else [],
                last_frame_s=None if name in self.unwatched else 2.0,
                source="rtsp://camera.invalid/stream",
                alert_on=["smoke"],
                set_by="admin",
                watched=name not in self.unwatched,
                warnings=[],
            )
            for name in NAMES
        ]

    def _frame(self, name, node=None, side=640, after=0):
        if after == self.frame_numbers[name]:
            return None
        self.frames_sent.append(name)
        return CameraFrame(as_jpeg(view(name)), self.frame_numbers[name], SIZE)

    def _mask(self, name, node=None):
        return self.masks.get(name)

    def _set_mask(self, name, picture, node=None):
        self.masks[name] = picture
