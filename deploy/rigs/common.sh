# shellcheck shell=bash
# What the rigs share. Downloads are kept in $RIG_CACHE, so that a second run is quick.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${RIG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/edgenode-rigs}
python=${PYTHON:-python3}
mkdir -p "$cache"

say() { printf '== %s\n' "$*"; }

fail() {
    printf 'Error: %s\n' "$*" >&2
    exit 1
}

require() {
    [ "$(id -u)" = 0 ] || fail "The rig makes network namespaces: run it as root."
    for program; do
        command -v "$program" >/dev/null || fail "$program is missing: docs/deploy.md lists what these scripts need."
    done
}

# once NAME COMMAND...: the command is given a draft path as its last argument, which becomes $cache/NAME.
once() {
    local target=$cache/$1 draft=$cache/draft-$1
    shift
    [ -e "$target" ] && return
    rm -rf "$draft"
    "$@" "$draft"
    mv "$draft" "$target"
}

# The last commit, so that a run says something about a revision and not about a working tree.
export_head() {
    mkdir -p "$1"
    git -C "$repository" archive HEAD | tar -xC "$1"
}

dependencies() {
    "$python" - "$repository/pyproject.toml" <<'PYTHON'
import sys
from pathlib import Path
from edgenode.settings.toml import read_toml

print(*read_toml(Path(sys.argv[1]))["project"]["dependencies"], sep="\n")
PYTHON
}

# Part of the name of whatever is cached for these dependencies.
dependencies_tag() { dependencies | cksum | cut -d' ' -f1; }

# fetch_wheels MACHINE FOLDER: what edgenode needs on Debian 12, whose Python is 3.11.
fetch_wheels() {
    "$python" -m pip download --quiet --only-binary=:all: --python-version 3.11 --dest "$2" \
        --platform "manylinux_2_34_$1" --platform "manylinux_2_28_$1" --platform "manylinux2014_$1" \
        --requirement <(dependencies) hatchling
}
