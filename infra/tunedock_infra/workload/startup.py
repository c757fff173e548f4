"""How long a model may take to start. Small models get the floors, so a new release does not move them."""

import math

from tunedock.memory import MIB
from tunedock_infra.workload import sizing
from tunedock_infra.workload.model import Model

# The smallest premium share gives 110 MiB/s, and a node's 512 GiB managed disk 143.
_BYTES_PER_SECOND = 100 * MIB
# A probe that followed the number of replicas would restart them all whenever that changed.
_PODS_AT_ONCE = 5
# Compiling, and capturing CUDA graphs.
_VLLM_SECONDS = 600
_STEP_SECONDS = 300


def unpack_seconds(model: Model) -> int:
    """At worst, until the gateway listens."""
    return max(1800, _rounded(_PODS_AT_ONCE * sizing.file_bytes(model) / _BYTES_PER_SECOND))


def extra_seconds(model: Model) -> int:
    """What one start takes beyond a small model's: it writes its scratch disk, and reads the weights back."""
    copying = 2 * sizing.scratch_bytes(model) / _BYTES_PER_SECOND
    return _rounded(copying) + _VLLM_SECONDS * model.plan.may_use_vllm


def rollout_seconds(model: Model, adds_nodes: bool) -> int:
    """Pods start in turn, or together through the same store, which comes to the same."""
    usual = 1800 if adds_nodes else 600
    return model.config.rollout_timeout_seconds or usual + max(1, model.config.replicas) * extra_seconds(model)


def _rounded(seconds: float) -> int:
    return _STEP_SECONDS * math.floor(seconds / _STEP_SECONDS)
