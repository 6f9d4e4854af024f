"""What can be checked of deploy/ without Docker or a device. `.ci/host-tools.sh` installs the tools."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import EDGENODE

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"
UNIT = DEPLOY / "systemd" / "edgenode.service"
MANIFEST = DEPLOY / "k3s" / "edgenode.yaml"


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, cwd=REPOSITORY)
    return done.returncode, done.stdout + done.stderr


def test_the_unit_is_valid_and_hardened(tmp_path):
    def verify(text):
        # It must name a program that exists here.
        (tmp_path / UNIT.name).write_text(text.replace("/opt/edgenode/current/bin/edgenode", EDGENODE))
        status, said = tool("systemd-analyze", "verify", tmp_path / UNIT.name)
        return status, [line for line in said.splitlines() if UNIT.name in line]

    assert verify(UNIT.read_text()) == (0, [])
    assert verify(UNIT.read_text().replace("ProtectHome", "ProtectHouse"))[1]
    status, said = tool("systemd-analyze", "security", "--offline=true", "--threshold=25", UNIT)
    assert status == 0, said


def test_the_scripts_pass_shellcheck():
    files = [path for path in DEPLOY.rglob("*") if path.is_file()]
    scripts = [
        path for path in files if path.suffix == ".sh" or (not path.suffix and os.access(path, os.X_OK))
    ]
    assert DEPLOY / "container" / "join-then" in scripts
    assert tool("shellcheck", "--external-sources", *scripts, ".ci/host-tools.sh") == (0, "")


def test_the_manifests_fit_the_kubernetes_schemas(tmp_path):
    status, said = tool("kubernetes-validate", "--strict", MANIFEST)
    assert status == 0 and "WARN" not in said, said
    (tmp_path / "wrong.yaml").write_text(MANIFEST.read_text().replace("hostNetwork", "hostsNetwork"))
    assert tool("kubernetes-validate", "--strict", tmp_path / "wrong.yaml")[0] != 0


@pytest.mark.parametrize(
    ("program", "body", "arguments", "status", "message"),
    [
        ("getconf", "echo 32", [], 1, "install 64-bit Raspberry Pi OS"),
        ("python3", "exit 1", [], 1, "Python 3.10 to 3.14"),
        ("id", "echo 1000", [], 1, "run it with sudo"),
        ("id", "echo 1000", ["--extra"], 2, "no option --extra"),
        ("id", "echo 1000", ["--extras"], 2, "needs a value"),
    ],
)
def test_the_installer_refuses_in_one_line(tmp_path, program, body, arguments, status, message):
    # Never root in the script's eyes, so that a broken check cannot install anything here.
    for name, text in {"id": "echo 1000", program: body}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(EDGENODE).parent), os.environ["PATH"]])
    done = subprocess.run(
        [DEPLOY / "install.sh", *arguments], capture_output=True, text=True, env={"PATH": path}
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr
