#!/usr/bin/env bash
# Runs the tests of several processes, where Ray and the others can reach nothing.
set -euo pipefail
cd "$(dirname "$0")/../.."
exec tests/support/offline.sh .venv/bin/pytest -m distributed tests/distributed "$@"
