#!/usr/bin/env bash
# Installs the package with each extra in turn, on the oldest and the newest Python that it allows, and runs
# tests/smoke against each installation. It needs micromamba, .ci/field-tools.sh, and the camera extra in .venv.
# With the argument "download" it only fetches, so that .ci/run can do that while other steps run.
set -euo pipefail
cd "$(dirname "$0")/.."
export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
unset PYTHONDONTWRITEBYTECODE

read -r oldest_minor past_minor < <(sed -nE 's/^requires-python = ">=3\.(.+),<3\.(.+)"$/\1 \2/p' pyproject.toml)
oldest=3.$oldest_minor newest=3.$((past_minor - 1))
root=$PWD/.venv-smoke

# Sets the folders of one Python: conda-forge's environment, which has torch, and a bare virtual one.
select_python() {
    conda=$root/$1/conda venv=$root/$1/venv uv=$root/$1/conda/bin/uv
    # The oldest Python also gets the oldest version of each dependency, which proves the declared floors.
    floors=highest
    if [ "$1" = "$oldest" ]; then floors=lowest-direct; fi
}

# install ENVIRONMENT EXTRAS [ARGUMENT...]: from the checkout as it is now, and not editable.
install() { "$uv" pip install --quiet --python "$1" --reinstall-package edgenode ".[$2]" "${@:3}"; }

download() {
    # PyPI's torch brings several GB of CUDA, so train and hub run on conda-forge's CPU build.
    [ -x "$uv" ] || micromamba create --yes --quiet --prefix "$conda" --channel conda-forge \
        "python=$1" uv 'pytorch=*=cpu_generic*' 'torchvision=*=cpu*'
    # That every extra also has wheels on PyPI is checked without fetching them.
    "$uv" pip compile --quiet --python "$conda" --only-binary :all: --all-extras pyproject.toml >/dev/null
    "$uv" venv --quiet --clear --python "$conda" "$venv"
    install "$venv" camera,onnx --resolution "$floors"
    install "$conda" train
}

# check NAME ENVIRONMENT
check() {
    echo "$1"
    EDGENODE_SMOKE_BIN=$2/bin .venv/bin/pytest -q -p no:cacheprovider "tests/smoke/test_extras.py::test_$1"
}

smoke() {
    local extra
    for extra in plain camera onnx; do
        install "$venv" "${extra#plain}" --exact --resolution "$floors"
        check $extra "$venv"
    done
    # TLS, HTTP and video differ most from one version to the next, so their own tests run here too.
    install "$venv" camera,onnx --resolution "$floors"
    "$uv" pip install --quiet --python "$venv" hypothesis pytest pytest-timeout
    "$venv/bin/pytest" -q -p no:cacheprovider tests/watch/test_{http,sources,tls}.py \
        -k "not bad_file and not good_certificate or pinned"
    install "$venv" bench --exact --upgrade
    check bench "$venv"
    "$uv" pip uninstall --quiet --python "$conda" timm
    for extra in train hub; do
        install "$conda" $extra
        check $extra "$conda"
    done
}

jobs=()
for version in $oldest $newest; do
    select_python "$version"
    if [ "${1:-}" = download ] || [ ! -x "$venv/bin/edgenode" ]; then download "$version"; fi
    if [ "${1:-}" != download ]; then
        (smoke 2>&1 | sed -u "s/^/$version: /") &
        jobs+=($!)
    fi
done
status=0
for job in "${jobs[@]}"; do wait "$job" || status=1; done
exit $status
