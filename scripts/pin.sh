#!/usr/bin/env bash
# Rewrites constraints.txt from pyproject.toml, and the vLLM image's pins from tunedock/engines.py.
# It keeps the versions that still fit. Pass --upgrade for the newest.
set -euo pipefail
cd "$(dirname "$0")/.."
# torch 2.14 is the last that is built for CUDA 12, which drivers before 580 need. It has no build for 3.15.
echo "torch<2.15 ; python_version < '3.15'
torch>=2.16 ; python_version >= '3.15'" |
  .venv/bin/uv pip compile --quiet --universal --all-extras --python-version "$(cat .python-version)" --constraint - \
    --no-annotate --no-header --output-file constraints.txt "$@" pyproject.toml
# Each build of torch pins its own CUDA libraries, and they differ between its indexes.
sed -i.old -E '/^(nvidia-|cuda-|triton)/d' constraints.txt && rm constraints.txt.old

# For the image's own Python and glibc, and wheels only, because its build compiles nothing.
sed -n 's/^VLLM_VERSION = "\(.*\)"$/vllm==\1/p' tunedock/engines.py |
  .venv/bin/uv pip compile --quiet --python-version "$(sed -n 's/^ARG BASE=python:\([0-9.]*\).*/\1/p' serving/Dockerfile)" \
    --python-platform x86_64-manylinux_2_40 --only-binary :all: \
    --no-annotate --no-header --output-file serving/vllm-requirements.txt "$@" -
