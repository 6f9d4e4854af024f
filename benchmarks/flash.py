"""What a lone consensus decision writes to flash at each of four nodes, with all up and with one down.

    python -m benchmarks.flash

It needs Linux and strace, and a temporary folder on a real disk (set TMPDIR). The default count spans a checkpoint of
the ledger's write-ahead log. "Written" is all that the daemon passes to write calls. "Block layer" is what the kernel
charges to the daemon, in whole pages, which leaves out the file system's own journal. A flush is an fsync or fdatasync.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.stress import wait_for
from edgenode import Client, EdgenodeError, builtin
from edgenode.local.cluster import LocalCluster

TARGET_KB, TARGET_FLUSHES = 25, 2
COLUMNS = ("written kB", "block layer kB", "flushes")


@contextlib.contextmanager
def traced(root, running):
    """The first `running` nodes of four, each with its flushes logged to a file of its name."""
    cluster, tracers = LocalCluster(root / "cluster"), []
    try:
        cluster.up(builtin.model_paths()[:4])
        cluster.down()
        for name, folder in list(cluster.node_folders().items())[:running]:
            # With the filter in the kernel, no other call is slowed.
            strace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", root / name]
            daemon = [sys.executable, "-m", "edgenode", "run", "--dir", folder.path]
            tracers.append(subprocess.Popen([*strace, *daemon], stderr=subprocess.DEVNULL))
        wait_for(lambda: len(cluster.pids()) == running)
        yield cluster
    finally:
        cluster.down()
        for tracer in tracers:
            tracer.wait()


def counters(pid, log):
    io = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return np.array([int(io["wchar"]) / 1e3, int(io["write_bytes"]) / 1e3, log.read_text().count("sync(")])


def measure(running, count, pause_s):
    """By node, the means of COLUMNS for a decision."""
    image = np.zeros((32, 32, 3), np.uint8)
    with (
        tempfile.TemporaryDirectory() as root,
        traced(Path(root), running) as cluster,
        Client(cluster.folder.path) as client,
    ):

        def decide(request_id):
            """None if the machine stalled. The same id is then decided only once."""
            with contextlib.suppress(EdgenodeError):
                return client.classify(image, mode="consensus", request_id=request_id)

        def read_all():
            time.sleep(pause_s)
            return {name: counters(pid, Path(root, name)) for name, pid in cluster.pids().items()}

        wait_for(lambda: (result := decide(None)) and len(result.nodes) == running)
        before = read_all()
        for number in range(count):
            time.sleep(pause_s)
            wait_for(partial(decide, f"lone-{number}"))
        return {name: (after - before[name]) / count for name, after in read_all().items()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=400, help="decisions in each case")
    parser.add_argument("--pause", type=float, default=1.0, help="seconds between two decisions")
    parser.add_argument("--up", type=int, nargs="+", default=[4, 3], choices=[4, 3], help="voters that run")
    arguments = parser.parse_args()
    if not shutil.which("strace"):
        sys.exit("This benchmark counts flushes with strace: install it.")
    print(f"The target, with all up: {TARGET_KB} kB and {TARGET_FLUSHES} flushes.")
    is_met = True
    for running in arguments.up:
        figures = measure(running, arguments.count, arguments.pause)
        print(f"\n{f'{running} of 4 up':<10}", *(f"{column:>15}" for column in COLUMNS))
        for name, means in figures.items():
            print(f"{name:<10}", *(f"{mean:>15.2f}" for mean in means))
        if running == 4:
            is_met = bool((np.array([*figures.values()]) <= (TARGET_KB, TARGET_KB, TARGET_FLUSHES)).all())
            print("The target is met." if is_met else "The target is missed.")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
