#!/usr/bin/env bash
# Runs the cluster tests: installs their tools, builds the images, and starts a one-node cluster around pytest.
# Needs root on Debian or Ubuntu. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
if [ "$(id -u)" -ne 0 ]; then
  echo "error: the cluster tests run real pods, which needs root. Run: sudo make test-cluster" >&2
  exit 1
fi
tools=${TUNEDOCK_TOOLS:-$HOME/.cache/tunedock/tools}
source tests/cluster/tools.sh

state=$(mktemp -d /tmp/tunedock-cluster.XXXXXX)
trap 'rm -rf "$state"' EXIT
export TUNEDOCK_TEST_IMAGE=localhost/tunedock-serving:test TUNEDOCK_TEST_TRAINING_IMAGE=localhost/tunedock-training:test
tests/cluster/build-image.sh "$TUNEDOCK_TEST_IMAGE" "$TUNEDOCK_TEST_TRAINING_IMAGE" "$state/images"
tests/cluster/one-node.sh "$state" "$state/images" .venv/bin/pytest -m cluster "$@"
