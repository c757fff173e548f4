#!/usr/bin/env bash
# Rewrites constraints.txt from pyproject.toml, keeping the versions that still fit. Pass --upgrade for the newest.
set -euo pipefail
cd "$(dirname "$0")/.."
.venv/bin/uv pip compile --quiet --universal --all-extras --python-version 3.11 --no-annotate --no-header \
  --output-file constraints.txt "$@" pyproject.toml
# Each build of torch pins its own CUDA libraries, and they differ between its indexes.
sed -i.old -E '/^(nvidia-|cuda-|triton)/d' constraints.txt && rm constraints.txt.old
