"""Real servers on loopback, for the tests that need one."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from edgenode.local.folders import free_address
from tests.support import eventually


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH: source .ci/field-tools.sh")


def free_port():
    return int(free_address(()).rpartition(":")[2])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, port=None, **keywords):
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), **{"stdout": output, "stderr": output, **keywords}
        )
    try:
        if port:
            eventually(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        finally:
            process.kill()


def certificate(folder, name, *, host=None, issuer=None, days=30):
    """The files of a certificate and of its key, made as a user would: with no key usage.

    It is self-signed, unless `issuer` is another such pair. `host` is an IP address for it to name.
    """
    files, openssl = (folder / f"{name}.crt", folder / f"{name}.key"), program("openssl")
    key = ["-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", files[1]]
    request = subprocess.run([openssl, "req", *key, "-subj", f"/CN={name}"], check=True, capture_output=True)
    extensions, names = folder / f"{name}.ext", f"subjectAltName=IP:{host}" if host else ""
    extensions.write_text(f"basicConstraints=CA:{'FALSE' if issuer else 'TRUE'}\n{names}")
    signer = ["-CA", issuer[0], "-CAkey", issuer[1]] if issuer else ["-signkey", files[1]]
    command = [openssl, "x509", "-req", *signer, "-days", str(days), "-extfile", extensions, "-out", files[0]]
    subprocess.run(command, input=request.stdout, check=True, capture_output=True)
    return files


def mosquitto(folder, port, *lines):
    settings = folder / "mosquitto.conf"
    # Started by root, it would become a user who cannot read the test's files.
    first = ["user root", f"listener {port} 127.0.0.1", "allow_anonymous true"]
    settings.write_text("\n".join([*first, *lines, ""]))
    return running([program("mosquitto"), "-c", settings], folder / "mosquitto.log", port)


def mediamtx(folder, port, *lines):
    """Only RTSP over TCP, which anyone may publish and only camera:hunter2 may read."""
    settings = folder / "mediamtx.yml"
    off = "".join(f"{server}: no\n" for server in ("rtmp", "hls", "webrtc", "srt"))
    settings.write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{off}"
        "authInternalUsers:\n"
        "- {user: any, permissions: [{action: publish}]}\n"
        "- {user: camera, pass: hunter2, permissions: [{action: read}]}\n"
        "paths:\n  all_others:\n" + "\n".join(lines)
    )
    return running([program("mediamtx"), settings], folder / "mediamtx.log", port, cwd=folder)
