"""The dashboard's HTTP server. It acts with a member's key, so it answers only its own page and user, on loopback."""

import contextlib
import json
import logging
import socketserver
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from edgenode import limits
from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError, ImageError, OverloadedError, UsageError
from edgenode.images.decode import check_size
from edgenode.web.dashboard import accounts, trial
from edgenode.web.dashboard.overview import Overview

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# Any other name has reached this address by DNS rebinding. The port may differ, through an SSH tunnel.
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATUSES = {
    ImageError: HTTPStatus.BAD_REQUEST,
    UsageError: HTTPStatus.BAD_REQUEST,
    OverloadedError: HTTPStatus.TOO_MANY_REQUESTS,
}

_log = logging.getLogger(__name__)

Answer = tuple[HTTPStatus, str, bytes]


def serve(directory: Path, port: int, announce: Callable[[str], None]) -> None:
    """Blocks until Ctrl-C. `announce` is given the page's URL. Port 0 is any free one."""
    with Client(directory) as client:
        try:
            server = _Server(port, client, Overview(client, Folder(directory)))
        except OSError as cause:
            raise EdgenodeError(
                f"Port {port} cannot be used ({cause.strerror}): choose another with --port."
            ) from None
        with server, contextlib.suppress(KeyboardInterrupt):
            announce(f"http://127.0.0.1:{server.server_address[1]}/")
            server.serve_forever()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = limits.DASHBOARD_MAX_CONNECTIONS

    def __init__(self, port: int, client: Client, overview: Overview) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.client, self.overview = client, overview
        self.pages = {f"/{file.name}": file for file in _STATIC.iterdir()} | {"/": _STATIC / "index.html"}
        self.photo_slots = threading.Semaphore(limits.DASHBOARD_MAX_PHOTOS)
        self._connections = threading.Semaphore(limits.DASHBOARD_MAX_CONNECTIONS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(ConnectionError, TimeoutError):
                super().finish_request(request, client_address)
        finally:
            self._connections.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = limits.DASHBOARD_IDLE_TIMEOUT_S

    def do_GET(self) -> None:
        self._respond(self._get)

    def do_POST(self) -> None:
        self._respond(self._post)

    def log_message(self, format: str, *args: Any) -> None:
        _log.debug(format, *args)

    def _respond(self, route: Callable[[str, dict[str, str]], Answer | None]) -> None:
        path, _, query = self.path.partition("?")
        try:
            if not accounts.is_trusted(self.connection):
                answer = _error(HTTPStatus.FORBIDDEN, "Only the user who started the dashboard may use it.")
            elif self._is_own_page(path):
                answer = route(path, dict(parse_qsl(query))) or _error(
                    HTTPStatus.NOT_FOUND, "There is no such page."
                )
            else:
                answer = _error(
                    HTTPStatus.FORBIDDEN, "Only the dashboard's own page may use it, at 127.0.0.1."
                )
        except EdgenodeError as error:
            answer = _error(_STATUSES.get(type(error), HTTPStatus.SERVICE_UNAVAILABLE), str(error))
        status, kind, content = answer
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": str(len(content)), **_HEADERS}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _is_own_page(self, path: str) -> bool:
        host = self.headers.get("Host", "")
        name, _, port = host.rpartition(":")
        if (name if port.isdecimal() else host) not in _HOSTS:
            return False
        # A link on another site may lead here. What then loads is out of that site's reach.
        if path == "/" and self.command == "GET":
            return True
        origin, site = (
            self.headers.get("Origin", f"http://{host}"),
            self.headers.get("Sec-Fetch-Site", "none"),
        )
        return origin == f"http://{host}" and site in ("same-origin", "none")

    def _get(self, path: str, query: dict[str, str]) -> Answer | None:
        server = self.server
        if file := server.pages.get(path):
            return HTTPStatus.OK, f"{_TYPES.get(file.suffix, 'text/plain')}; charset=utf-8", file.read_bytes()
        if path == "/api/state":
            return _json(server.overview.state() | {"samples": trial.has_samples(server.client.classes)})
        if path == "/api/sample" and trial.has_samples(server.client.classes):
            return HTTPStatus.OK, "image/png", trial.sample()
        if path == "/api/frame" and (frame := server.overview.frame(query.get("alert", ""))):
            return HTTPStatus.OK, "image/jpeg", frame
        if path == "/api/alert" and (alert := server.overview.alert(query.get("alert", ""))):
            return _json(alert)
        return None

    def _post(self, path: str, _: dict[str, str]) -> Answer | None:
        if path not in ("/api/photo", "/api/vote"):
            return None
        # No form can send this type, and another site's script would need a permission that is never given.
        if self.headers.get("Content-Type") != "application/octet-stream":
            raise UsageError("A photo is sent as application/octet-stream.")
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            raise UsageError("A photo is sent with its Content-Length.")
        check_size(int(length) if len(length) < 20 else limits.IMAGE_MAX_BYTES + 1)
        if not self.server.photo_slots.acquire(blocking=False):
            raise OverloadedError("Other photos are being examined: try again in a moment.")
        try:
            client, photo = self.server.client, self.rfile.read(int(length))
            if path == "/api/vote":
                return _json(trial.put_to_vote(client, photo))
            return _json(trial.examine(client, self.server.overview.state()["cluster"]["nodes"], photo))
        finally:
            self.server.photo_slots.release()


def _json(document: Any, status: HTTPStatus = HTTPStatus.OK) -> Answer:
    # A browser's parser knows no NaN, and one node's strange figure must not blank the page.
    finite = json.loads(json.dumps(document), parse_constant=lambda _: None)
    return status, "application/json", json.dumps(finite).encode()


def _error(status: HTTPStatus, message: str) -> Answer:
    return _json({"error": message}, status)
