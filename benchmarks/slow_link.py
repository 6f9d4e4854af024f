"""The fitted cascade against the full ensemble, when the origin's links to its peers share one slow uplink."""

import asyncio
import contextlib
import functools
import io
import statistics
import subprocess
import sys
import threading
import time

from PIL import Image

from benchmarks.stress import running, wait_for
from edgenode.cluster.addresses import split

BITS_PER_SECOND = 250_000
DELAY_S = 0.05


class Uplink:
    """TCP proxies. Bytes from the origin queue for the one uplink; both directions are delayed."""

    def __init__(self):
        self._free_at = 0.0
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def proxy(self, target):
        start = asyncio.start_server(functools.partial(self._connect, target), "127.0.0.1", 0)
        return f"127.0.0.1:{asyncio.run_coroutine_threadsafe(start, self._loop).result().sockets[0].getsockname()[1]}"

    async def _connect(self, target, reader, writer):
        with contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(*split(target))
            await asyncio.gather(
                self._carry(reader, far_writer, True), self._carry(far_reader, writer, False)
            )

    async def _carry(self, reader, writer, upward):
        while content := await reader.read(1400):
            if upward:
                self._free_at = max(self._free_at, time.monotonic()) + 8 * len(content) / BITS_PER_SECOND
                await asyncio.sleep(self._free_at - time.monotonic())
            self._loop.call_later(DELAY_S, writer.write, content)
        self._loop.call_later(2 * DELAY_S, writer.close)


def as_png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def compare(models, fit, images, origin="node-7"):
    """Mean milliseconds and models for an image, by mode. The slow ensemble gets a tenth of the images."""
    images, uplink = list(map(as_png, images)), Uplink()
    with running(models) as (cluster, client):
        addresses = cluster.folder.read_cluster().addresses
        lines = [
            f'{name} = "{uplink.proxy(address)}"' for name, address in addresses.items() if name != origin
        ]
        cluster.down([origin])
        (cluster.node_folders()[origin].path / "node.toml").write_text("\n".join(["[peers]", *lines]))
        cluster.up()

        def every_link_is_slow():
            times = next(
                node for node in client.status(measure_links=True).nodes if node.name == origin
            ).round_trip_s
            return len(times) == len(lines) and min(times.values()) > 2 * DELAY_S

        wait_for(every_link_is_slow)
        calibrate = ["calibrate", fit, "--uplink", "250", "--dir", cluster.folder.path]
        subprocess.run([sys.executable, "-m", "edgenode", *calibrate], check=True, stdout=subprocess.DEVNULL)
        figures = {}
        for mode, chosen in (("ensemble", images[: len(images) // 10]), ("cascade", images)):
            results = [client.classify(image, mode=mode, node=origin) for image in chosen]
            assert not any(result.missing for result in results)
            figures[mode] = {
                "mean ms": statistics.mean(result.latency_ms for result in results),
                "models": statistics.mean(len(result.nodes) for result in results),
            }
        assert every_link_is_slow()
    return figures
