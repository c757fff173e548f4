"""What a server's memory goes on. A stack sizes pods by this, and a worker finds its KV cache's room by it."""

import math

MIB = 2**20
# With all the requests and answers that the gateway may hold.
_GATEWAY_AND_JAVA_MIB = 768
_TORCH_MIB = 640
# Activations and cached kernels, and the least of a generator's KV cache.
_WORKING_MIB = 384
_CUDA_MIB = 1536
_LEAST_KV_CACHE_MIB = 128


def server_mib(weight_bytes: int, *, workers: int = 1, gpu: bool = False, kv_cache_bytes: int = 0) -> int:
    """On a processor the weights are held twice: as they were loaded, and packed for its kernels."""
    beside = _CUDA_MIB if gpu else _rounded_mib(kv_cache_bytes)
    return _GATEWAY_AND_JAVA_MIB + workers * (_TORCH_MIB + _WORKING_MIB + _rounded_mib(2 * weight_bytes) + beside)


def kv_cache_room(limit_bytes: int, weight_bytes: int) -> int:
    """In bytes, for a generator on a processor whose server may use `limit_bytes` in all."""
    return _LEAST_KV_CACHE_MIB * MIB + max(0, limit_bytes - server_mib(weight_bytes) * MIB)


def _rounded_mib(size: int) -> int:
    """Rounding up keeps a pod's limit the same across similar releases."""
    return 256 * math.ceil(size / MIB / 256)
