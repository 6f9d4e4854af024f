#!/bin/bash
# training.sh TORCH_WHEEL: runs the Compose profile "training", as last committed, with no network.
# The wheel is a CPU build of torch for Python 3.11.
set -euo pipefail
# shellcheck source=deploy/rigs/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=deploy/rigs/docker.sh
source "$(dirname "$0")/docker.sh"
[ -f "${1:-}" ] || fail "Give the path of a CPU wheel of torch."

once "train-wheels-$(uname -m)" "$python" -m pip download --quiet --only-binary=:all: --python-version 3.11 \
    "$1" onnx safetensors --dest
start_docker
compose build --quiet admin
cp -p "$cache/train-wheels-$(uname -m)"/*.whl "$work/source/deploy/wheels/"

say "docker compose --profile training up"
compose --profile training up --detach
status=$(timeout 1800 docker wait "$(compose ps --all --quiet coordinator)") || status=none
compose --profile training logs coordinator learner-0 learner-1
[ "$status" = 0 ] || fail "The coordinator's exit status was $status."
compose cp coordinator:/data/training/job/model.onnx "$work/trained.onnx"
on_host model info "$work/trained.onnx"
say "The training rig passed."
