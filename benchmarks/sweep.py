"""Each feature at a usual size and at ten times that, to show whatever grows faster than its job.

python -m benchmarks.sweep MODEL... [--images DATA.npz] [--size 5000]
"""

import argparse
import asyncio
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.ratios import figure, print_table
from benchmarks.stress import running, wait_for
from edgenode import AsyncClient, builtin
from edgenode.options import MODES


def command(*arguments, output=os.devnull):
    """Its peak memory in MB."""
    with open(output, "w") as file:
        child, peak_kb = (
            subprocess.Popen([sys.executable, "-m", "edgenode", *map(str, arguments)], stdout=file),
            0,
        )
        # Not ru_maxrss, which starts from this process's own.
        while child.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                peak_kb = int(found[1])
            time.sleep(0.01)
    assert child.returncode == 0, arguments
    return peak_kb / 1000


def timed(work):
    started = time.perf_counter()
    memory_mb = work()
    return time.perf_counter() - started, memory_mb


def sweep(models, data, size, scratch):
    """Seconds and peak memory by feature, on four nodes and `size` images."""
    chosen = np.arange(size) % len(data["labels"])
    images = data["images"][chosen]
    np.savez(scratch / "data.npz", images=images, labels=data["labels"][chosen], classes=data["classes"])
    (scratch / "photos").mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(scratch / "photos" / f"{index}.png", compress_level=1)
    with running(models, 4) as (cluster, client):
        place, signed = ("--dir", cluster.folder.path), scratch / "signed.json"

        def sdk(mode):
            assert all(result.error is None for result in client.classify_many(images, mode=mode))

        async def async_sdk():
            async with AsyncClient(cluster.folder.path) as other:
                assert all([result.error is None async for result in other.classify_many(images)])

        def catch_up():
            cluster.up()
            wait_for(lambda: len({node.head for node in client.status().nodes}) == 1)

        figures = {f"Client, {mode}": timed(lambda mode=mode: sdk(mode)) for mode in MODES[:-1]}
        figures["AsyncClient, cascade"] = timed(lambda: asyncio.run(async_sdk()))
        figures["classify FOLDER"] = timed(lambda: command("classify", scratch / "photos", *place))
        cluster.down(["node-3"])
        certify = ("classify", scratch / "photos", "--mode", "consensus", "--json", *place)
        return figures | {
            "classify FOLDER --mode consensus": timed(lambda: command(*certify, output=signed)),
            "a node's restart and catch-up": timed(catch_up),
            "verify": timed(lambda: command("verify", signed, *place)),
            "history": timed(lambda: command("history", "--json", *place)),
            "calibrate": timed(lambda: command("calibrate", scratch / "data.npz", *place)),
            "evaluate": timed(lambda: command("evaluate", scratch / "data.npz", "--no-tta", *place)),
        }


def start_up(models, image):
    lines = [["--help", figure(timed(lambda: command("--help"))[0])]]
    for count in (1, 4, 7, 16):
        with tempfile.TemporaryDirectory() as directory:
            place, chosen = ("--dir", directory), list(itertools.islice(itertools.cycle(models), count))
            Image.fromarray(image).save(photo := Path(directory) / "photo.png")
            for step in (("up", *chosen, "--detach"), ("classify", photo), ("status",), ("down",)):
                seconds, _ = timed(lambda step=step, place=place: command(*step, *place))
                lines.append([f"{step[0]}, {count} nodes", figure(seconds)])
    print_table(["command", "seconds"], lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", type=Path, default=builtin.model_paths())
    parser.add_argument("--images", type=Path, default=builtin.SAMPLES)
    parser.add_argument("--size", type=int, default=5000)
    arguments = parser.parse_args()
    data, sizes, runs = dict(np.load(arguments.images)), (arguments.size, 10 * arguments.size), []
    start_up(arguments.models, data["images"][0])
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            runs.append(sweep(arguments.models, data, size, Path(scratch)))
    headers = [f"{unit}, {size:,} images" for unit in ("seconds", "MB") for size in sizes]
    print_table(
        ["", *headers],
        ([name, *(figure(run[name][part]) for part in (0, 1) for run in runs)] for name in runs[0]),
    )


if __name__ == "__main__":
    main()
