"""The dashboard's routes. Whatever waits for the cluster or the disk runs in a thread."""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from aiohttp import web

from edgenode import limits
from edgenode.background import set_by_signals
from edgenode.client.sync_client import Client
from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError, OverloadedError, UsageError
from edgenode.images.decode import check_size
from edgenode.web import guards
from edgenode.web.dashboard import photos
from edgenode.web.dashboard.state import PageState
from edgenode.web.server import ServerBounds, read_body, serving

_FILES = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_GUARDS = (guards.security_headers, guards.json_errors, guards.same_user, guards.same_origin)
_BOUNDS = ServerBounds(
    limits.DASHBOARD_MAX_CONNECTIONS, limits.MESSAGE_MAX_BYTES, limits.DASHBOARD_IDLE_TIMEOUT_S
)


def serve(directory: Path, port: int, announce: Callable[[str], None]) -> None:
    """Blocks until Ctrl-C or SIGTERM. `announce` is given the page's URL. Port 0 is any free one."""
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve(directory, port, announce))


async def _serve(directory: Path, port: int, announce: Callable[[str], None]) -> None:
    stopping = set_by_signals()
    async with contextlib.AsyncExitStack() as running:
        routes = _Routes(running.enter_context(Client(directory)), Folder(directory))
        app = web.Application(middlewares=_GUARDS)
        app.add_routes([web.get("/{path:.*}", routes.get), web.post("/api/{kind:photo|vote}", routes.post)])
        try:
            port = await running.enter_async_context(serving(app, f"127.0.0.1:{port}", _BOUNDS))
        except OSError as cause:
            raise EdgenodeError(
                f"Port {port} cannot be used ({os.strerror(cause.errno or 0)}): choose another with --port."
            ) from None
        announce(f"http://127.0.0.1:{port}/")
        await stopping.wait()


class _Routes:
    """Answers the page's requests, with at most DASHBOARD_MAX_PHOTOS photos in hand at once."""

    def __init__(self, client: Client, folder: Folder) -> None:
        self._client, self._state = client, PageState(client, folder)
        self._photo_slots = asyncio.Semaphore(limits.DASHBOARD_MAX_PHOTOS)

    async def get(self, request: web.Request) -> web.Response:
        if file := _FILES.get(request.match_info["path"] or "index.html"):
            return web.Response(text=file.read_text("utf-8"), content_type=_TYPES.get(file.suffix))
        return await asyncio.to_thread(self._get_data, request.path, request.query)

    def _get_data(self, path: str, query: Mapping[str, str]) -> web.Response:
        alert_id = query.get("alert", "")
        if path == "/api/state":
            return _json(self._state.current() | {"samples": photos.has_samples(self._client.classes)})
        if path == "/api/sample" and photos.has_samples(self._client.classes):
            return web.Response(body=photos.sample(), content_type="image/png")
        if path == "/api/frame" and (frame := self._state.frame(alert_id, query.get("picture", ""))):
            return web.Response(body=frame, content_type="image/jpeg")
        if path == "/api/alert" and (alert := self._state.alert(alert_id)):
            return _json(alert)
        raise web.HTTPNotFound(text="There is no such page.")

    async def post(self, request: web.Request) -> web.Response:
        # No form can send this type, and another site's script would need a permission that is never given.
        if request.headers.get("Content-Type") != "application/octet-stream":
            raise UsageError("A photo is sent as application/octet-stream.")
        if request.content_length is None:
            raise UsageError("A photo is sent with its Content-Length.")
        check_size(request.content_length)
        if self._photo_slots.locked():
            raise OverloadedError("Other photos are being classified: try again in a moment.")
        async with self._photo_slots:
            photo = await read_body(request)
            if request.match_info["kind"] == "vote":
                return _json(await asyncio.to_thread(photos.put_to_vote, self._client, photo))
            nodes = (await asyncio.to_thread(self._state.current))["cluster"]["nodes"]
            return _json(await asyncio.to_thread(photos.ask_each_node, self._client, nodes, photo))


def _json(document: Any) -> web.Response:
    # A browser's parser knows no NaN, and one node's strange figure must not blank the page.
    return web.json_response(json.loads(json.dumps(document), parse_constant=lambda _: None))
