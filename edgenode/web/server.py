"""Runs an aiohttp application within bounds, which aiohttp alone does not put on connections or slow clients."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from edgenode.cluster import addresses
from edgenode.limits import HTTP_HEADER_MAX_BYTES

_log = logging.getLogger(__name__)
# aiohttp logs a traceback for each malformed or abandoned request, with which anyone could fill the log.
_CLIENT_FAULTS = (HttpProcessingError, web.RequestPayloadError, ConnectionError)
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _CLIENT_FAULTS)))


@dataclass(frozen=True)
class ServerBounds:
    """What clients may take of a server. A connection carries one request, and is closed if it passes a bound."""

    connections: int
    # With its headers and its body.
    request_bytes: int
    # For sending the headers and taking the response, together. Also the longest silence within a body.
    timeout_s: float


@contextlib.asynccontextmanager
async def serving(app: web.Application, address: str, bounds: ServerBounds) -> AsyncIterator[int]:
    """Serves on the running loop, and gives the port. Raises OSError or UnicodeError if it cannot listen."""
    app.middlewares.insert(0, _pause_timeout)
    app.on_response_prepare.append(_close_after)
    runner, (host, port) = web.AppRunner(app, shutdown_timeout=0.1), addresses.split(address)
    await runner.setup()
    try:
        # Given "::" itself, asyncio would leave out IPv4.
        listener = await asyncio.get_running_loop().create_server(
            lambda: _BoundedConnection(runner, bounds), None if host == "::" else host, port
        )
        with contextlib.closing(listener):
            yield listener.sockets[0].getsockname()[1]
    finally:
        await runner.cleanup()


async def read_body(request: web.Request) -> bytes:
    """For handlers to use in place of `request.read()`, which waits for ever on a client that falls silent."""
    connection, chunks = cast(_BoundedConnection, request.protocol), []
    while not request.content.at_eof():
        connection.set_timeout(connection.bounds.timeout_s)
        chunks.append(await request.content.readany())
        connection.timer.cancel()
    return b"".join(chunks)


class _BoundedConnection(web.RequestHandler):
    """aiohttp's side of one connection, held to a server's bounds. It never decompresses a body."""

    def __init__(self, runner: web.AppRunner, bounds: ServerBounds) -> None:
        assert runner.server is not None
        super().__init__(
            runner.server,
            loop=asyncio.get_running_loop(),
            logger=_log,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_field_size=HTTP_HEADER_MAX_BYTES,
        )
        self.bounds, self._server, self._received_bytes = bounds, runner.server, 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # aiohttp's own ways to close would wait for the client to take what has been written.
        self._abort = cast(asyncio.Transport, transport).abort
        self.timer = asyncio.get_running_loop().call_later(self.bounds.timeout_s, self._abort)
        if len(self._server.connections) > self.bounds.connections:
            self._abort()

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        if self._received_bytes > self.bounds.request_bytes:
            self._abort()
        else:
            super().data_received(data)

    def set_timeout(self, seconds: float) -> None:
        self.timer.cancel()
        if self.transport is not None:
            self.timer = asyncio.get_running_loop().call_later(seconds, self._abort)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.timer.cancel()
        super().connection_lost(exc)


@web.middleware
async def _pause_timeout(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The time that a handler takes does not count against the client."""
    connection = cast(_BoundedConnection, request.protocol)
    left_s = connection.timer.when() - asyncio.get_running_loop().time()
    connection.timer.cancel()
    try:
        return await handler(request)
    finally:
        connection.set_timeout(left_s)


async def _close_after(_: web.Request, response: web.StreamResponse) -> None:
    response.force_close()
    response.headers["Connection"] = "close"
