#!/usr/bin/env bash
# Runs the tests that need vLLM: the one in TUNEDOCK_VLLM, or else one that is built for the processor and kept.
set -euo pipefail
cd "$(dirname "$0")/../.."
unset PYTHONDONTWRITEBYTECODE
if [ -z "${TUNEDOCK_VLLM:-}" ]; then
  folder=${TUNEDOCK_TOOLS:-$HOME/.cache/tunedock/tools}/vllm
  tests/engines/build-vllm.sh "$folder"
  export TUNEDOCK_VLLM=$folder/bin/vllm VLLM_CACHE_ROOT=$folder/cache
fi
exec tests/support/offline.sh .venv/bin/pytest -m vllm tests/engines "$@"
