"""A network namespace, and the tools that set one up."""

import contextlib
import ctypes
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Namespace:
    """A network stack of its own. Nothing done here changes the machine's."""

    name: str

    def command(self, *arguments):
        """`ip netns exec` becomes the command, so the pid is the command's own."""
        return ["ip", "netns", "exec", self.name, *map(str, arguments)]

    @contextlib.contextmanager
    def entered(self):
        """Sockets that this thread makes within the `with` are this namespace's."""
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self.name}") as other:
            assert setns(other.fileno(), 0) == 0
            try:
                yield
            finally:
                assert setns(own.fileno(), 0) == 0

    def configure(self, *ip_commands):
        run(["ip", "-netns", self.name, "-batch", "-"], "\n".join(ip_commands))

    def nft(self, script):
        return run(self.command("nft", "-f", "-"), script)

    def sysctl(self, key, value):
        with self.entered():
            Path("/proc/sys", *key.split(".")).write_text(str(value))


def run(command, script=""):
    done = subprocess.run(command, input=script + "\n", capture_output=True, text=True)
    assert done.returncode == 0, f"{command} {script}: {done.stderr}"
    return done.stdout
