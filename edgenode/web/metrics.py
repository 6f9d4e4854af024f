"""The HTTP endpoint that Prometheus scrapes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from edgenode import limits
from edgenode.cluster import addresses
from edgenode.errors import SettingsError


@contextlib.asynccontextmanager
async def serving_metrics(collector: Collector, address: str) -> AsyncIterator[None]:
    """Answers GET /metrics at `address`, on the event loop, which owns the counts."""
    host, port = addresses.split(address)
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    connections: set[asyncio.StreamWriter] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(writer)
        try:
            if len(connections) <= limits.SCRAPES_MAX:
                await asyncio.wait_for(_scrape(registry, reader, writer), limits.SCRAPE_TIMEOUT_S)
        except (OSError, EOFError, asyncio.LimitOverrunError, asyncio.TimeoutError):
            pass
        finally:
            connections.discard(writer)
            writer.transport.abort()

    try:
        # Given "::" itself, asyncio would leave out IPv4.
        server = await asyncio.start_server(
            serve, None if host == "::" else host, port, limit=limits.SCRAPE_REQUEST_MAX_BYTES
        )
    except (OSError, UnicodeError):
        raise SettingsError(
            f"Cannot serve metrics on {address}: the port is in use, or the address is not this machine's."
        ) from None
    try:
        yield
    finally:
        server.close()
        for writer in list(connections):
            writer.transport.abort()


async def _scrape(
    registry: CollectorRegistry, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    request = await reader.readuntil(b"\r\n\r\n")
    if request.startswith((b"GET /metrics ", b"GET /metrics?")):
        status, body = "200 OK", generate_latest(registry)
    else:
        status, body = "404 Not Found", b"The metrics are at /metrics.\n"
    head = (
        f"HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    writer.write(head.encode() + body)
    writer.close()
    await writer.wait_closed()
