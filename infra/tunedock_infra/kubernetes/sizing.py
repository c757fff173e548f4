"""How much of a node a model's pod takes."""

import math

from tunedock_infra.models import Model

_MIB = 2**20
_GATEWAY_AND_JAVA_MIB = 768
_WORKER_MIB = 1024
_CUDA_MIB = 1536


def cores(model: Model) -> float:
    return model.config.workers if model.config.cpu is None else model.config.cpu


def threads_per_worker(model: Model) -> int:
    """Left alone, torch starts a thread for every core of the node, and pods then fight over them."""
    return max(1, int(cores(model) // model.config.workers))


def memory_mib(model: Model) -> int:
    if model.config.memory_gib is not None:
        return math.ceil(model.config.memory_gib * 1024)
    # Loading can hold the weights twice. Whole steps keep the figure the same from one release to the next.
    weights = 256 * math.ceil(2 * model.release.size / _MIB / 256)
    return _GATEWAY_AND_JAVA_MIB + model.config.workers * (_WORKER_MIB + weights + _CUDA_MIB * bool(model.config.gpu))


def gpu_gib(model: Model) -> float:
    """Each worker holds the weights, CUDA's own state and one batch's activations."""
    return model.config.workers * (model.release.size / 2**30 + 1)


def disk_mib(model: Model) -> int:
    """Room for the unpacked archive."""
    return 256 * (1 + math.ceil(model.release.size / _MIB / 256))
