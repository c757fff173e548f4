#!/usr/bin/env bash
# Runs a command in a network namespace of its own, which has only loopback.
set -euo pipefail
isolate=(unshare --net)
[ "$(id -u)" = 0 ] || isolate+=(--map-root-user)
exec "${isolate[@]}" bash -c 'ip link set lo up && exec "$@"' - "$@"
