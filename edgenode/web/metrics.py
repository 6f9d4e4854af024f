"""The HTTP endpoint that Prometheus scrapes. A node imports it only if its `metrics` setting is on."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from edgenode import limits
from edgenode.errors import SettingsError
from edgenode.web.server import ServerBounds, serving

# The blank line that ends a request does not count against its limit.
_BOUNDS = ServerBounds(limits.SCRAPES_MAX, limits.SCRAPE_REQUEST_MAX_BYTES + 4, limits.SCRAPE_TIMEOUT_S)


@contextlib.asynccontextmanager
async def serving_metrics(collector: Collector, address: str) -> AsyncIterator[None]:
    """Answers GET /metrics at `address`, on the event loop, which owns the counts."""
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)

    async def scrape(request: web.Request) -> web.Response:
        if request.path != "/metrics":
            raise web.HTTPNotFound(text="The metrics are at /metrics.\n")
        return web.Response(text=generate_latest(registry).decode(), content_type="text/plain; version=0.0.4")

    app = web.Application()
    app.router.add_get("/{path:.*}", scrape)
    async with contextlib.AsyncExitStack() as running:
        try:
            await running.enter_async_context(serving(app, address, _BOUNDS))
        except (OSError, UnicodeError):
            raise SettingsError(
                f"Cannot serve metrics on {address}: the port is in use, or the address is not this machine's."
            ) from None
        yield
