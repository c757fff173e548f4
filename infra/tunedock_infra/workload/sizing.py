"""How much of a node a model's pod takes."""

import math

from tunedock.memory import MIB, server_mib
from tunedock.tasks import get_task
from tunedock_infra.workload.model import Model


def workers(model: Model) -> int:
    """Unset, one for each core. A GPU, or a generator's large weights, are better used by one."""
    if model.config.workers is not None:
        return model.config.workers
    if model.config.gpu or get_task(model.release.task).generates:
        return 1
    return min(64, max(1, int(model.config.cpu or 1)))


def cores(model: Model) -> float:
    return model.config.cpu or workers(model)


def threads_per_worker(model: Model) -> int:
    """Left alone, torch starts a thread for every core of the node, and pods then fight over them."""
    return max(1, int(cores(model) // workers(model)))


def memory_mib(model: Model) -> int:
    if model.config.memory_gib is not None:
        return math.ceil(model.config.memory_gib * 1024)
    gpu, kv_cache = bool(model.config.gpu), model.release.kv_cache_bytes
    return server_mib(2 * _weight_bytes(model), workers=workers(model), gpu=gpu, kv_cache_bytes=kv_cache)


def gpu_gib(model: Model) -> float:
    """Each worker holds the weights, CUDA's own state and one batch's activations."""
    release = model.release
    in_16_bits = any(variant.passed for name, variant in release.variants.items() if name.endswith("16"))
    halved = in_16_bits and release.parameters and not release.four_bit
    return workers(model) * (_weight_bytes(model) / (2 if halved else 1) / 2**30 + 1)


def disk_mib(model: Model) -> int:
    """Room for the unpacked archive."""
    return 256 * (1 + math.ceil(_file_bytes(model) / MIB / 256))


def _file_bytes(model: Model) -> int:
    return sum(file.size for file in model.files)


def _weight_bytes(model: Model) -> int:
    """As loaded. A release file of format 1 has no count, so its archive's size stands in."""
    # A 4-bit model's embeddings stay in float, which brings it to about a byte a weight.
    each = 1 if model.release.four_bit else 4
    return each * model.release.parameters if model.release.parameters else _file_bytes(model)
