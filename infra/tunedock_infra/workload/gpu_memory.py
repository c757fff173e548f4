"""What a model takes of each of its GPUs, in GiB."""

from tunedock.engines import VLLM_GPU_SHARE
from tunedock_infra.stack.gpus import Gpus
from tunedock_infra.workload import sizing
from tunedock_infra.workload.model import Model

# Activations, CUDA graphs and NCCL's buffers.
_VLLM_WORKING_GIB = 1.5


def embedded_gib(model: Model) -> float:
    """Each worker holds the weights, CUDA's own state and one batch's activations. A KV cache takes what is left."""
    return sizing.workers(model) * (sizing.embedded_weight_bytes(model, model.plan.precision) / 2**30 + 1)


def embedded_room_gib(gpus: Gpus) -> float:
    """A worker can start with half of the GiB that it is allowed beside its weights."""
    return min(gpus.gib / gpus.time_slices, _usable_gib(gpus) + 0.5)


def vllm_gib(model: Model) -> float:
    """It refuses to start unless one whole context window fits."""
    return sizing.vllm_weight_bytes(model) / model.gpus / 2**30 + window_gib(model) + _VLLM_WORKING_GIB


def vllm_room_gib(model: Model, gpus: Gpus) -> float:
    return _usable_gib(gpus) * VLLM_GPU_SHARE * (model.config.gpu_share or 1)


def window_gib(model: Model) -> float:
    """The KV cache of one request as long as the context window. With more GPUs than KV heads, heads are replicated."""
    facts = model.release.generator
    parts = min(model.gpus, facts.kv_heads) if facts else model.gpus
    return model.release.kv_cache_bytes / 4 * sizing.value_bytes(model.plan.precision) / parts / 2**30


def _usable_gib(gpus: Gpus) -> float:
    """ECC and the driver keep some of a card's nominal memory: over 1 GiB of a T4's 16."""
    return gpus.gib - min(0.07 * gpus.gib, 1.7)
