#!/bin/bash
# Runs deploy/install.sh, as last committed, in a Debian container with no network and no systemd: an install,
# a join, an upgrade that fails, and an upgrade that takes the machine for a Jetson. There is no GPU in it.
set -euo pipefail
# shellcheck source=deploy/rigs/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=deploy/rigs/docker.sh
source "$(dirname "$0")/docker.sh"

once "gpu-wheel-$(uname -m)" "$python" -m pip download --quiet --no-deps --only-binary=:all: --python-version 3.11 \
    onnxruntime-gpu --dest
start_docker
cp "$cache/gpu-wheel-$(uname -m)"/*.whl "$work/source/deploy/wheels/"

docker run --rm --interactive --init --network none --cap-add DAC_READ_SEARCH --volume "$work/source:/source:ro" \
    "$base" bash -euxo pipefail <<'DEVICE'
/source/deploy/install.sh
edgenode init valley --dir /root/laptop
install -m 600 /source/edgenode/builtin/models/m00-cnn.onnx /root/private.onnx
$(edgenode invite ridge --address 127.0.0.1 --dir /root/laptop) --model /root/private.onnx
[ "$(stat -c %U:%a /var/lib/edgenode/keys/node.key)" = edgenode:600 ]
edgenode run </dev/null &
timeout 120 sh -c 'until edgenode doctor >/dev/null; do sleep 2; done'

first=$(readlink /opt/edgenode/current)
if /source/deploy/install.sh --extras train; then exit 1; fi
[ "$(echo /opt/edgenode/release-*)" = "$first" ]

echo '# R38 (release), REVISION: 2.0' >/etc/nv_tegra_release
/source/deploy/install.sh
[ ! -e "$first" ]
[ "$(/opt/edgenode/current/bin/pip list --format freeze | grep ^onnxruntime | cut -d= -f1)" = onnxruntime-gpu ]
COLUMNS=200 edgenode doctor | tee /tmp/report
grep -q 'does not run on the GPU' /tmp/report
DEVICE
say "The install rig passed."
