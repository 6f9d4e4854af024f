"""The two ends of a watcher: cameras that a test steers, and receivers that keep what arrives."""

import io
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest
from PIL import Image

from tests.programs import running
from tests.support import EDGENODE, eventually, flat

FRAMES_PER_S = 10
RED, GREEN = (250, 0, 0), (0, 250, 0)


def jpeg(colour):
    file = io.BytesIO()
    Image.fromarray(flat(colour, 64)).save(file, "JPEG")
    return file.getvalue()


def motion_jpeg(photos):
    """What a `web_server` answers to be such a camera."""
    head = b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    parts = (head % (len(photo), photo) for photo in photos)
    return 200, {"Content-Type": "multipart/x-mixed-replace; boundary=cut"}, parts


class Log:
    def __init__(self, path, process):
        self.path, self.process = path, process

    @property
    def text(self):
        return self.path.read_text()

    def expect(self, words, times=1):
        eventually(lambda: self.text.count(words) >= times or self.process.poll() is not None)
        assert self.text.count(words) >= times, self.text


@contextmanager
def watching(directory, folder, source, *flags, label="red"):
    path = next(path for number in count() if not (path := folder / f"watch-{number}.log").exists())
    command = [EDGENODE, "watch", source, "--alert-on", label, "--dir", directory, "--every", "0.1", *flags]
    with running([*command, "--timeout", "30"] if "--timeout" not in flags else command, path) as process:
        log = Log(path, process)
        log.expect("watching")
        yield log
    assert "Traceback" not in log.text, log.text


@contextmanager
def web_server(answer, port=0, tls=None, host="127.0.0.1"):
    """`answer(request, body)` gives the status, the headers and the content, or its chunks. Gives the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, content = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(OSError):
                for chunk in [content] if isinstance(content, bytes) else content:
                    self.wfile.write(chunk)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, port), Handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://{host}:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def webhook(status=lambda alert: 200, port=0, tls=None, host="127.0.0.1"):
    """Gives its URL, and the list of the alerts that it has accepted."""
    accepted = []

    def answer(request, body):
        alert = json.loads(body)
        assert request.headers["Idempotency-Key"] == alert["id"]
        if (code := status(alert)) == 200:
            accepted.append(alert)
        return code, {}, b""

    with web_server(answer, port, tls, host) as url:
        yield f"{url}/hook", accepted


class Messages(list):
    def payloads(self, leaf):
        return [payload for topic, payload in list(self) if topic.endswith(leaf)]

    @property
    def alerts(self):
        return [json.loads(payload) for payload in self.payloads("/alert")]


@contextmanager
def subscriber(port):
    mqtt = pytest.importorskip("paho.mqtt.client")
    messages, subscribed = Messages(), threading.Event()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("#", qos=1)
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda _client, _user, message: messages.append((message.topic, message.payload))
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        eventually(subscribed.is_set)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def video_writer(target, size, **keywords):
    """Gives `write(pixels)`, which adds one H.264 frame."""
    av = pytest.importorskip("av")
    with av.open(str(target), "w", **keywords) as container:
        options = {"preset": "ultrafast", "tune": "zerolatency", "g": "5"}
        stream = container.add_stream("libx264", FRAMES_PER_S, options, width=size[0], height=size[1])
        yield lambda pixels: container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def write_video(path, frames):
    with video_writer(path, frames[0].shape[1::-1]) as write:
        for pixels in frames:
            write(pixels)
    return path


class Camera:
    # The frames that it shows in turn; none to stall with the connection open.
    scene = ()
    sent = 0

    def show(self, scene, frames=0):
        self.scene, until = scene, self.sent + frames
        eventually(lambda: self.sent >= until)


@contextmanager
def rtsp_camera(port, scene):
    camera, stopping = Camera(), threading.Event()
    url, size = f"rtsp://127.0.0.1:{port}/cam", scene[0].shape[1::-1]

    def publish():
        with video_writer(url, size, format="rtsp", options={"rtsp_transport": "tcp"}) as write:
            while not stopping.wait(1 / FRAMES_PER_S):
                if shown := camera.scene:
                    write(shown[camera.sent % len(shown)])
                    camera.sent += 1

    thread = threading.Thread(target=publish, daemon=True)
    thread.start()
    try:
        camera.show(scene, 2)
        yield camera
    finally:
        stopping.set()
        thread.join()
