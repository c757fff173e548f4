#!/usr/bin/env bash
# Rewrites constraints.txt from pyproject.toml, keeping the versions that still fit. Pass --upgrade for the newest.
set -euo pipefail
cd "$(dirname "$0")/.."
# torch 2.14 is the last that is built for CUDA 12, which the driver of AKS's A10 sizes needs. It has no build for 3.15.
echo "torch<2.15 ; python_version < '3.15'
torch>=2.16 ; python_version >= '3.15'" |
  .venv/bin/uv pip compile --quiet --universal --all-extras --python-version "$(cat .python-version)" --constraint - \
    --no-annotate --no-header --output-file constraints.txt "$@" pyproject.toml
# Each build of torch pins its own CUDA libraries, and they differ between its indexes.
sed -i.old -E '/^(nvidia-|cuda-|triton)/d' constraints.txt && rm constraints.txt.old
