#!/usr/bin/env bash
# Builds FOLDER/bin/vllm for an x86 processor with AVX2, unless it is there. It is for checking behaviour, not speed.
# vLLM publishes its wheel for CUDA only, so this adds the processor's kernels from its source package.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=${1:?usage: $0 FOLDER} pins=$PWD/serving/vllm-requirements.txt
stamp=$(cat "$pins" tests/engines/build-vllm.sh .python-version | sha256sum)
[ "$(cat "$folder/stamp" 2>/dev/null)" != "$stamp" ] || exit 0
[ ! -d "$folder" ] || [ -e "$folder/pyvenv.cfg" ] || { echo "error: $folder is something else." >&2; exit 1; }

version=$(.venv/bin/python -c 'from tunedock.engines import VLLM_VERSION; print(VLLM_VERSION)')
source_hash=bed160ade6d9683b1001be352e5c8f23a32173185044aca96a8d0f23223f369a
export UV_NATIVE_TLS=1 VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1
python=$folder/bin/python uv=$PWD/.venv/bin/uv
install() { "$uv" pip install --quiet --python "$python" --constraint "$pins" "$@"; }
.venv/bin/python -m venv --clear "$folder"
install torch torchvision numba setuptools setuptools-scm setuptools-rust wheel

mkdir "$folder/source" && cd "$folder/source"
echo "vllm==$version --hash=sha256:$source_hash" >wanted.txt
VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$version "$python" -m pip --disable-pip-version-check download --quiet \
  --no-deps --no-binary vllm --no-build-isolation --requirement wanted.txt
tar --extract --file "vllm-$version.tar.gz" --strip-components=1
install --requirement requirements/common.txt
install --no-deps --only-binary vllm vllm

path() { "$python" -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
site=$(path platlib)
"$python" csrc/cpu/generate_cpu_attn_dispatch.py
# This leaves out the operators that need oneDNN.
sed -i 's/^#if defined(__AVX512F__) || defined(__AVX2__) || /#if /' csrc/cpu/torch_bindings.cpp
# In one unit, torch's headers are parsed once.
for name in activation utils block_table input_batch spec_decode_utils layernorm mla_decode pos_encoding mamba_cpu \
  dynamic_4bit_int_moe_cpu cpu_fused_moe cpu_isa sampling_kernels fp8_quant cpu_attn torch_bindings; do
  echo "#include \"$name.cpp\""
done >csrc/cpu/together.cpp
g++ -shared -std=gnu++20 -O1 -w -fPIC -fopenmp -mavx2 -mf16c \
  -D{NDEBUG,VLLM_CPU_EXTENSION,VLLM_NUMA_DISABLED,VLLM_STANDALONE_CPU_MRV2} \
  -Icsrc -I"$(path include)" -I"$site"/torch/include{,/torch/csrc/api/include} \
  csrc/cpu/{together,sgl-kernels/fla,topk_topp_exact}.cpp \
  -L"$site/torch/lib" -ltorch_cpu -lc10 -o "$site/vllm/_C_AVX2.abi3.so"

# On x86 it would otherwise want Triton, and kernels for whatever else the processor has.
cd "$site/vllm" && rm -r "$folder/source"
sed -i -E -e 's/cls.get_cpu_architecture\(\) == CpuArchEnum.X86 and not HAS_TRITON/False/' \
  -e 's/(return not HAS_TRITON) and cls.get_cpu_architecture.*/\1/' \
  -e 's/torch.cpu._is_(amx_tile|avx512)_supported\(\)/False/' \
  platforms/cpu.py v1/attention/backends/cpu_attn.py model_executor/layers/utils.py
for setting in VLLM_TARGET_DEVICE=cpu VLLM_CPU_CI_ENV=1 VLLM_CPU_KVCACHE_SPACE=1 VLLM_CPU_OMP_THREADS_BIND=nobind; do
  echo "import os; os.environ.setdefault('${setting%=*}', '${setting#*=}')"
done >"$site/processor.pth"
echo "$stamp" >"$folder/stamp"
