"""Copying a model without copying its weights."""

from copy import deepcopy
from typing import Any

from torch import nn

from tunedock_serving.engine.stored_weights import StoredWeight


def share_weights(module: nn.Module) -> Any:
    """New modules and config over the same tensors. Moving, casting or patching the copy leaves `module` as it was."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in module.buffers()}
    for weight in module.parameters():
        if isinstance(weight, StoredWeight):
            shared[id(weight)] = StoredWeight.over(weight.data, weight.like)
        else:
            # A quantized weight is of its library's own class, and is never moved or cast.
            shared[id(weight)] = nn.Parameter(weight.data, False) if weight.is_floating_point() else weight
    return deepcopy(module, shared)
