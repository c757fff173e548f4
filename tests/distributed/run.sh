#!/usr/bin/env bash
# Runs the tests of several processes in a network namespace of their own, where Ray and the others can reach nothing.
set -euo pipefail
cd "$(dirname "$0")/../.."
isolate=(unshare --net)
[ "$(id -u)" = 0 ] || isolate+=(--map-root-user)
exec "${isolate[@]}" bash -c 'ip link set lo up && exec "$@"' - .venv/bin/pytest -m distributed tests/distributed "$@"
