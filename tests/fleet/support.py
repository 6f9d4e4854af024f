"""Cameras for a fleet: a folder that a test drops photos into, and a camera that wants a password."""

import base64
import io
import json
from contextlib import contextmanager
from itertools import count

import numpy as np
from PIL import Image

from tests.support import edgenode, eventually, json_lines
from tests.watch.support import GREEN, web_server

PASSWORD = "s3cret-of-the-camera"
_numbers = count()


def photo(colour):
    """With noise, so that a run of them is not taken for a frozen camera."""
    noise = np.random.default_rng(next(_numbers)).integers(0, 30, (48, 64, 3))
    Image.fromarray((np.array(colour) * 0.85 + noise).astype(np.uint8)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


class SnapshotCamera:
    url = ""
    picture = staticmethod(lambda: photo(GREEN))

    def show(self, colour):
        self.picture = lambda: photo(colour)


@contextmanager
def snapshot_camera(**keywords):
    camera, login = SnapshotCamera(), "Basic " + base64.b64encode(f"viewer:{PASSWORD}".encode()).decode()

    def answer(request, _):
        if request.headers["Authorization"] != login:
            return 401, {"WWW-Authenticate": 'Basic realm="camera"'}, b""
        return 200, {"Content-Type": "image/jpeg"}, camera.picture()

    with web_server(answer, **keywords) as url:
        camera.url = f"{url.replace('://', f'://viewer:{PASSWORD}@')}/snapshot.jpg"
        yield camera


def add_camera(directory, name, source, node, *flags, **keywords):
    arguments = ["--node", node, "--alert-on", "red", "--every", "0.2", "--timeout", "30", *flags]
    return edgenode("camera", "add", name, source, *arguments, "--dir", directory, **keywords)


def listed_cameras(directory):
    printed = json.loads(edgenode("camera", "list", "--json", "--dir", directory).stdout)
    return {each["name"]: each for each in printed["cameras"]}


def listed_alerts(directory):
    return json_lines(edgenode("alerts", "--json", "--dir", directory))


def awaited(received, kind, **keys):
    def find():
        return next((each for each in received if (keys | {"type": kind}).items() <= each.items()), None)

    return eventually(find, 240)


def files_holding(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
