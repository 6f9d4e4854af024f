# shellcheck shell=bash
# Source this to get what tests/hosts and tests/deploy need. It installs what is missing, on Debian or Ubuntu.

install_host_tools() (
    set -euo pipefail
    tools=$1
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")

    packages=()
    for pair in ip:iproute2 nft:nftables faketime:faketime shellcheck:shellcheck systemd-analyze:systemd; do
        command -v "${pair%:*}" >/dev/null || packages+=("${pair#*:}")
    done
    if [ ${#packages[@]} -gt 0 ]; then
        "${apt[@]}" update
        "${apt[@]}" install -y --no-install-recommends "${packages[@]}"
    fi
    # It ships the Kubernetes schemas, so the check needs no network.
    if ! command -v kubernetes-validate >/dev/null; then
        python3 -m venv "$tools/kubernetes"
        "$tools/kubernetes/bin/pip" install --quiet kubernetes-validate
        mkdir -p "$tools/bin"
        ln -sf ../kubernetes/bin/kubernetes-validate "$tools/bin/"
    fi
)

host_tools="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv-tools"
export PATH="$host_tools/bin:$PATH"
install_host_tools "$host_tools"
