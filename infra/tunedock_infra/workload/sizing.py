"""How much of a node a model's pod takes."""

import math

from tunedock.manifest import Precision
from tunedock.memory import MIB, held_bytes, server_mib
from tunedock_infra.workload.model import Model

# The gateway, and vLLM's API server and scheduler.
_VLLM_CORES, _VLLM_MIB = 2, 3072
_VLLM_MIB_PER_GPU = 4096
# For NCCL, and the queues between vLLM's processes. A container's own /dev/shm has 64 MiB.
_SHARED_MIB_PER_GPU = 1024
# Compiled graphs and Triton's kernels.
_VLLM_CACHE_MIB = 2048


def workers(model: Model) -> int:
    """Unset, one for each core. A GPU, or a generator's large weights, are better used by one."""
    if model.config.workers is not None:
        return model.config.workers
    if model.config.gpu or model.generates:
        return 1
    return min(64, max(1, int(model.config.cpu or 1)))


def cores(model: Model) -> float:
    return model.config.cpu or (_VLLM_CORES + model.gpus if model.plan.may_use_vllm else workers(model))


def threads_per_worker(model: Model) -> int:
    """Left alone, torch starts a thread for every core of the node, and pods then fight over them."""
    return max(1, int(cores(model) // workers(model)))


def memory_mib(model: Model) -> int:
    if model.config.memory_gib is not None:
        return math.ceil(model.config.memory_gib * 1024)
    plan = model.plan
    return max(_embedded_memory_mib(model) * plan.may_use_embedded, vllm_memory_mib(model) * plan.may_use_vllm)


def vllm_memory_mib(model: Model) -> int:
    # Every process of a split model reads every file, and the page cache that spares the disk counts as the pod's.
    page_cache = _rounded_mib(vllm_weight_bytes(model)) if model.gpus > 1 else 0
    return _VLLM_MIB + model.gpus * _VLLM_MIB_PER_GPU + shared_memory_mib(model) + page_cache


def shared_memory_mib(model: Model) -> int:
    return model.gpus * _SHARED_MIB_PER_GPU * model.plan.may_use_vllm


def disk_mib(model: Model) -> int:
    return 256 + _rounded_mib(scratch_bytes(model)) + _VLLM_CACHE_MIB * model.plan.may_use_vllm


def scratch_bytes(model: Model) -> int:
    """The unpacked archives, and the base of a 4-bit model once more, dequantized for vLLM."""
    dequantizes = model.plan.may_use_vllm and model.release.four_bit
    return file_bytes(model) + (vllm_weight_bytes(model) if dequantizes else 0)


def file_bytes(model: Model) -> int:
    return sum(file.size for file in model.files)


def value_bytes(precision: Precision) -> int:
    return 4 if precision == "float32" else 2


def vllm_weight_bytes(model: Model) -> int:
    """A release file of format 1 has no count of its weights, which are in float32."""
    return (model.release.parameters or file_bytes(model) // 4) * value_bytes(model.plan.precision)


def embedded_weight_bytes(model: Model, precision: Precision) -> int:
    release = model.release
    if release.parameters is None:
        return file_bytes(model)
    # A 4-bit model's embeddings stay in float, which brings it to about a byte a weight.
    return release.parameters * (1 if release.four_bit else value_bytes(precision))


def _embedded_memory_mib(model: Model) -> int:
    release = model.release
    if release.parameters and not release.four_bit:
        held = held_bytes(release.parameters, release.stored_precision)
    else:
        held = 2 * embedded_weight_bytes(model, "float32")
    return server_mib(held, workers=workers(model), gpu=bool(model.gpus), kv_cache_bytes=release.kv_cache_bytes)


def _rounded_mib(size: int) -> int:
    return 256 * math.ceil(size / MIB / 256)
