"""HTTP cameras, pipes and a Raspberry Pi's camera, as they behave in the field."""

import hashlib
import io
import itertools
import json
import os
import sys
import threading
import time
from urllib.request import parse_http_list, parse_keqv_list

import pytest
from PIL import Image

from edgenode.watch.sources.frames import SourceError
from tests.support import edgenode, eventually, flat, json_lines
from tests.watch.sources import is_red, reading
from tests.watch.support import GREEN, RED, jpeg, web_server, write_video

MULTIPART = "multipart/x-mixed-replace; boundary=cut"
HEADERS = "Content-Type: image/jpeg\r\nContent-Length: SIZE\r\n\r\n"
# The stream's Content-Type, and what stands before and after each picture.
DIALECTS = {
    "boundary last": (MULTIPART, HEADERS, "\r\n--cut\r\n"),
    "no dashes": (MULTIPART, f"cut\r\n{HEADERS}", "\r\n"),
    "a parameter in the type": (MULTIPART, "--cut\r\nContent-Type: image/jpeg;size=SIZE\r\n\r\n", "\r\n"),
    "no length and bare line feeds": (MULTIPART, "--cut\nContent-Type: image/jpeg\n\n", "\n"),
    "wrong length": (MULTIPART, "--cut\r\nContent-Length: 9\r\n\r\n", "\0\0\r\n"),
    "quoted boundary": ('Multipart/x-mixed-replace;boundary="--a b"', f"--a b\r\n{HEADERS}", ""),
    "wrong type": ("text/html", f"--cut\r\n{HEADERS}", "\r\n"),
    "pictures alone": ("video/x-motion-jpeg", "", ""),
}


def with_green_thumbnail(**options):
    file = io.BytesIO()
    Image.new("RGB", (64, 64), RED).save(file, "JPEG", exif=b"Exif\0\0" + jpeg(GREEN), **options)
    return file.getvalue()


def slowly(content, size, pause_s=0.001):
    for start in range(0, len(content), size):
        time.sleep(pause_s)
        yield content[start : start + size]


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("dialect", DIALECTS)
def test_motion_jpeg_is_read_however_it_is_framed(tmp_path, dialect):
    content_type, before, after = DIALECTS[dialect]
    photos = [with_green_thumbnail(), jpeg(GREEN)[:-20], with_green_thumbnail(progressive=True)]
    parts = b"".join(
        before.replace("SIZE", str(len(each))).encode() + each + after.encode() for each in photos
    )
    requests = []

    def camera(request, _):
        requests.append(request)
        endless = itertools.chain.from_iterable(slowly(parts, 101) for _ in itertools.count())
        return 200, {"Content-Type": content_type}, endless

    with web_server(camera) as url, reading(url, tmp_path, 0.01) as source:
        assert all(map(is_red, source.take(4))) and not source.reported and len(requests) == 1


SHA_256 = 'Digest realm="gate, north", nonce="n", qop="auth,auth-int", algorithm=SHA-256'
MD5, UNKNOWN = (
    SHA_256.replace("SHA-256", "MD5").replace('"n"', '"m"'),
    SHA_256.replace("SHA-256", "SHA-512-256"),
)


@pytest.mark.parametrize(
    "offers",
    [
        [SHA_256],
        [MD5, SHA_256],
        [f'Negotiate, Basic realm="a", {SHA_256}, {MD5}'],
        [UNKNOWN, SHA_256],
        [UNKNOWN],
    ],
    ids=["alone", "two headers", "one header", "after an unknown one", "only an unknown one"],
)
def test_digest_with_sha_256_and_an_at_sign_in_the_path_and_query(tmp_path, offers):
    target = "/snap@2x.jpg?user=me@home.invalid"

    def sha(*parts):
        return hashlib.sha256(":".join(parts).encode()).hexdigest()

    def camera(request, _):
        said = parse_keqv_list(parse_http_list(request.headers.get("Authorization", "").partition(" ")[2]))
        counts = said.get("nc", ""), said.get("cnonce", "")
        right = sha(sha("me", "gate, north", "hunter2"), "n", *counts, "auth", sha("GET", target))
        if request.path == target and said.get("response") == right:
            return 200, {}, jpeg(RED)
        return 401, dict(zip(("WWW-Authenticate", "www-authenticate"), offers, strict=False)), b""

    with web_server(camera) as url, reading(url.replace("//", "//me:hunter2@") + target, tmp_path) as source:
        if offers == [UNKNOWN]:
            source.expect("Digest with MD5 or SHA-256")
        else:
            assert all(map(is_red, source.take(2))) and not source.reported


@pytest.mark.parametrize("suffix", ["flv", "ts", "h264", "mkv"])
def test_video_over_http_is_told_by_its_first_bytes(tmp_path, suffix, capfd):
    video = write_video(tmp_path / f"a.{suffix}", [flat(GREEN, 64)] * 5 + [flat(RED, 64)] * 200).read_bytes()
    answer = 200, {"Content-Type": "application/octet-stream"}
    with (
        web_server(lambda *_: (*answer, slowly(video, len(video) // 50, 0.005))) as url,
        reading(url, tmp_path, 0.01) as source,
    ):
        source.until(lambda frames: frames and is_red(frames[-1]))
        source.expect("The stream ended")
    assert not capfd.readouterr().err


def test_a_playlist_is_named_and_not_followed(tmp_path):
    answer = 200, {"Content-Type": "video/mpegurl"}, b"#EXTM3U\n#EXTINF:1,\nsegment.ts\n"
    with web_server(lambda *_: answer) as url, reading(url, tmp_path) as source:
        source.expect("HLS playlist")


def test_a_pi_camera_is_started_again_and_its_last_words_are_told(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SourceError, match="apt install rpicam-apps"), reading("rpicam", tmp_path):
        pass
    runs, program = tmp_path / "runs", tmp_path / "rpicam-vid"
    program.write_text(
        f"""#!{sys.executable}
import json, os, sys, time
first = not os.path.exists({str(runs)!r})
with open({str(runs)!r}, "w") as file:
    json.dump([os.getpid(), *sys.argv[1:]], file)
print("INFO Camera camera_manager.cpp", file=sys.stderr)
if first:
    sys.exit("ERROR: *** no cameras available ***")
while True:
    os.write(1, {jpeg(RED)!r})
    time.sleep(0.02)
"""
    )
    program.chmod(0o755)
    with reading("rpicam:1", tmp_path) as source:
        assert all(map(is_red, source.take(2))) and source.source.shown == "rpicam:1"
    assert "no cameras available" in source.reported[0] and not source.problems.current()
    pid, *flags = json.loads(runs.read_text())
    assert {("--camera", "1"), ("--codec", "mjpeg"), ("--timeout", "0")} < set(itertools.pairwise(flags))
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))


def test_a_named_pipe_waits_for_each_writer(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with reading(pipe, tmp_path) as source:
        for colour in (GREEN, RED):
            threading.Thread(target=pipe.write_bytes, args=(jpeg(colour),), daemon=True).start()
            assert is_red(*source.take(1)) == (colour == RED)
            source.until(lambda _: source.problems.current())


def test_standard_input_is_a_live_stream_or_with_once_a_recording(four_nodes, tmp_path):
    def alerts(colours, *flags, status=0):
        reader, writer = os.pipe()
        with open(reader) as piped:
            with open(writer, "wb") as file:
                if colours:
                    file.write(
                        write_video(tmp_path / "a.h264", [flat(each, 32) for each in colours]).read_bytes()
                    )
            flags = (
                "--alert-on",
                "red",
                "--hits",
                "1",
                "--timeout",
                "30",
                "--json",
                "--dir",
                four_nodes,
                *flags,
            )
            return edgenode(
                "watch", "-", "--name", f"piped-{len(colours)}", *flags, stdin=piped, status=status
            )

    for done in (alerts([RED] * 10), alerts([GREEN] * 40 + [RED] * 60 + [GREEN] * 40, "--once")):
        assert "start" in [alert["type"] for alert in json_lines(done)]
    assert "sent nothing" in alerts([], status=1).stderr
