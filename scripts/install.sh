#!/usr/bin/env bash
# Sets up .venv with the named extras, and Java if the machine has none. Needs no root.
#
#   scripts/install.sh EXTRAS      such as train, or train,infra
#
# INSTALLER=uv is minutes quicker than pip, but does not read pip's settings, such as a mirror's address.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-$(command -v "python$(cat .python-version)" || echo python3)}
torch_index=${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 14))'; then
  echo "error: tunedock needs Python 3.14 or later. Install it, then run: make PYTHON=python3.14" >&2
  exit 1
fi
[ -x .venv/bin/pip ] || "$python" -m venv .venv
installer=(.venv/bin/python -m pip --disable-pip-version-check)
pip_install() { "${installer[@]}" install --constraint constraints.txt "$@"; }
if [ "${INSTALLER:-pip}" = uv ]; then
  pip_install --quiet uv
  installer=(env UV_NATIVE_TLS=1 UV_PYTHON=.venv/bin/python .venv/bin/uv pip)
fi

# PyPI's torch for Linux brings several gigabytes of CUDA, which a machine with no GPU can do without.
if [ "$(uname)" = Linux ] && ! nvidia-smi --list-gpus >/dev/null 2>&1; then
  PIP_RETRIES=0 PIP_TIMEOUT=15 UV_HTTP_RETRIES=0 UV_HTTP_TIMEOUT=15 \
    pip_install --quiet --no-deps --index-url "$torch_index" torch 2>/dev/null ||
    echo "PyTorch's CPU index did not answer, so torch comes from PyPI."
fi
echo "Installing tunedock[$1] into .venv"
pip_install --quiet --editable ".[$1]"

java_major() { "$1" -version 2>&1 | sed -nE 's/.* version "([0-9]+).*/\1/p'; }
for java in .venv/java/bin/java "${JAVA_HOME:+$JAVA_HOME/bin/}java"; do
  major=$(java_major "$java" || true)
  [ "${major:-0}" -lt 25 ] || exit 0
done
echo "Installing Java 25 into .venv/java"
pip_install --quiet py-rattler
.venv/bin/python scripts/conda_install.py .venv/java 'openjdk 25.*'
