"""What a server's memory goes on. A stack sizes pods by this, and a worker finds its KV cache's room by it."""

import math

from tunedock.manifest import Precision

MIB = 2**20
LARGE_MODEL_WEIGHTS = 2**28
"""A generator with more, if they are stored in 16 bits, is never held whole in float32."""
# With all the requests and answers that the gateway may hold.
_GATEWAY_AND_JAVA_MIB = 768
_TORCH_MIB = 640
# Activations and cached kernels, and the least of a generator's KV cache.
_WORKING_MIB = 384
_CUDA_MIB = 1536
_LEAST_KV_CACHE_MIB = 128


def held_bytes(parameters: int, stored: Precision) -> int:
    """The main memory that the weights take in one worker of the embedded engine."""
    if stored != "float32" and parameters > LARGE_MODEL_WEIGHTS:
        # As they are stored, and once more in int8.
        return 3 * parameters
    # In float32, and once more packed for the processor's kernels.
    return 8 * parameters


def server_mib(held: int, *, workers: int = 1, gpu: bool = False, kv_cache_bytes: int = 0) -> int:
    """`held` is what `held_bytes` gives."""
    beside = _CUDA_MIB if gpu else _rounded_mib(kv_cache_bytes)
    return _GATEWAY_AND_JAVA_MIB + workers * (_TORCH_MIB + _WORKING_MIB + _rounded_mib(held) + beside)


def kv_cache_room(limit_bytes: int, held: int) -> int:
    """In bytes, for a generator on a processor whose server may use `limit_bytes` in all."""
    return _LEAST_KV_CACHE_MIB * MIB + max(0, limit_bytes - server_mib(held) * MIB)


def _rounded_mib(size: int) -> int:
    """Rounding up keeps a pod's limit the same across similar releases."""
    return 256 * math.ceil(size / MIB / 256)
