"""A small device's memory, as a control group with no swap."""

import re
import secrets
import time
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def unavailable():
    """Why memory cannot be capped here, or None."""
    return None if _parent() else "a memory cap needs the memory controller of cgroups"


def _parent():
    """This process's own group. Version 2 gives no controller to a group with processes, so there it is an ancestor."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = {kind: path.lstrip("/") for _, kind, path in (line.split(":", 2) for line in lines)}
    if "memory" in groups:
        own = _ROOT / "memory" / groups["memory"]
        return own if own.is_dir() else None
    own = _ROOT / groups.get("", "")
    controls = (each / "cgroup.subtree_control" for each in (own, *own.parents))
    return next((each.parent for each in controls if each.exists() and "memory" in each.read_text()), None)


class MemoryCap:
    """Holds commands and their children to one limit together, for a `with`.

    The files that they read count too, except those that were in the machine's page cache already.
    """

    def __init__(self, limit_bytes):
        self._limit_bytes = limit_bytes
        self._group = _parent() / f"edgenode-{secrets.token_hex(3)}"

    def __enter__(self):
        self._group.mkdir()
        self._file("memory.max", "memory.limit_in_bytes").write_text(str(self._limit_bytes))
        # Only a kernel that can swap has these.
        for name, value in (("memory.swap.max", 0), ("memory.memsw.limit_in_bytes", self._limit_bytes)):
            if (self._group / name).exists():
                (self._group / name).write_text(str(value))
        return self

    def __exit__(self, *_):
        # A killed daemon's children take a moment to notice.
        deadline = time.monotonic() + 30
        while (self._group / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        self._group.rmdir()

    def command(self, *arguments):
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self._group / "cgroup.procs"), *arguments]

    @property
    def peak_bytes(self):
        return int(self._file("memory.peak", "memory.max_usage_in_bytes").read_text())

    @property
    def resident_peak_bytes(self):
        """The running processes' own peaks added up. A shared library counts once for each, cached or not."""
        pids = (self._group / "cgroup.procs").read_text().split()
        statuses = "".join(Path("/proc", pid, "status").read_text() for pid in pids)
        return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses)))

    @property
    def oom_kills(self):
        lines = self._file("memory.events", "memory.oom_control").read_text().splitlines()
        return int(dict(map(str.split, lines))["oom_kill"])

    def _file(self, version_2, version_1):
        return self._group / (version_1 if (self._group / version_1).exists() else version_2)
