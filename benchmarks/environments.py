"""A virtual environment for each peer, and a network in which none of them can be reached or report home."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parent.parent
QUIET = {
    "FLWR_LOG_LEVEL": "ERROR",
    # Peers are installed without bytecode, and must be free to cache it.
    "PYTHONDONTWRITEBYTECODE": "",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
}
PEERS = {
    "mlserver": "mlserver==1.7.0",
    "kserve": "kserve==0.21.0",
    "mosec": "mosec==0.9.8",
    "flower": "flwr==1.42.0",
    "ray": "ray[serve]==2.61.*",
}
_ISOLATED = "EDGENODE_BENCH_ISOLATED"


def python_of(name):
    return ROOT / ".venv-peers" / name / "bin" / "python"


def install_peers(peers):
    for peer in peers:
        _install_peer(peer)


def install_edgenode():
    """Afresh from this checkout. Gives the size of that plain install, in bytes."""
    own = python_of("edgenode")
    if _ISOLATED not in os.environ:
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", "--clear", own.parent.parent], check=True
        )
        subprocess.run([sys.executable, "-m", "pip", "--python", own, "install", "--quiet", ROOT], check=True)
    return sum(file.stat().st_size for file in (own.parent.parent / "lib").rglob("*") if file.is_file())


def _install_peer(peer):
    """With uv, because pip cannot resolve MLServer's requirements. Copies, so that no two share memory pages."""
    python = python_of(peer)
    home = python.parent.parent
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--clear", home], check=True)
        packages = [PEERS[peer], f"onnxruntime=={version('onnxruntime')}", "pillow", "uvloop", "httptools"]
        uv = [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "--quiet",
            "--link-mode",
            "copy",
            "--python",
            python,
        ]
        subprocess.run([*uv, *packages], check=True)
        (home / "ready").touch()


def isolate():
    """Run this program again in a network namespace that has only loopback: some peers listen on every address."""
    if _ISOLATED not in os.environ:
        command = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        os.execvpe(
            command[0], [*command, sys.executable, *sys.orig_argv[1:]], os.environ | QUIET | {_ISOLATED: "1"}
        )
