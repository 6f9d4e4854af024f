#!/bin/bash
# Runs the last commit on an emulated Raspberry Pi 4, as one node among this machine's own.
# PYTHON names an interpreter that has edgenode installed, with the dev extra. CPU=cortex-a76 is a Pi 5.
set -euo pipefail
# shellcheck source=deploy/rigs/common.sh
source "$(dirname "$0")/common.sh"
require mmdebstrap ip nft faketime

tag=$(dependencies_tag)
wheels=wheels-aarch64-$tag
packages=packages-aarch64-$tag

unpack_wheels() {
    for wheel in "$cache/$wheels"/*.whl; do "$python" -m zipfile --extract "$wheel" "$1"; done
}

# Debian 12's qemu crashes in ONNX Runtime. Debian 13's is static, so it runs here.
once qemu mmdebstrap --quiet --variant=extract --include=qemu-user trixie
once arm64 mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3,libstdc++6 bookworm
once "$wheels" fetch_wheels aarch64
once "$packages" unpack_wheels

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export_head "$work"
# Compiling under emulation is slow, and Python 3.11's bytecode is the same on every processor.
if "$python" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))'; then
    "$python" -m compileall -qq "$work/edgenode" "$cache/$packages" "$cache/arm64/usr/lib/python3.11" || true
fi

export EDGENODE_ARM_PYTHON="env PYTHONPATH=$work:$cache/$packages PYTHONSAFEPATH=1 \
    $cache/qemu/usr/bin/qemu-aarch64 -cpu ${CPU:-cortex-a72} -L $cache/arm64 $cache/arm64/usr/bin/python3.11"
cd "$work"
PYTHONPATH=$work "$python" -m pytest -rP tests/hosts/test_unusual_devices.py -k arm "$@"
