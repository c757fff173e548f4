"""Linear layers of any architecture with 8-bit weights and 16-bit activations."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tunedock_serving.engine.int8 import kernels
from tunedock_serving.engine.int8.kernels import Array
from tunedock_serving.engine.int8.tiles import BLOCK_BYTES, COLUMNS, GROUP
from tunedock_serving.engine.lora import merged_rows
from tunedock_serving.patches import replace_forward

_ROWS_AT_ONCE = 64 * COLUMNS


def _share_threads() -> None:
    """Numba uses torch's OpenMP, and raises its default to all cores as it starts."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


class Int8Weights:
    """Symmetric, with a scale for each output and each group of inputs."""

    def __init__(self, layer: Any) -> None:
        _share_threads()
        self._outputs, inputs = layer.weight.shape[:: -1 if isinstance(layer, Conv1D) else 1]
        padded = self._outputs + -self._outputs % COLUMNS
        groups = -(-inputs // GROUP)
        self._blocks = np.empty((padded // COLUMNS, groups, BLOCK_BYTES), np.int8)
        self._bias = np.zeros(padded, np.float32)
        if layer.bias is not None:
            self._bias[: self._outputs] = layer.bias.detach().numpy()
        for start in range(0, padded, _ROWS_AT_ONCE):
            rows = merged_rows(layer, slice(start, start + _ROWS_AT_ONCE))
            rows = nn.functional.pad(rows, (0, -inputs % GROUP, 0, -len(rows) % COLUMNS))
            grouped = rows.reshape(-1, COLUMNS, groups, GROUP).transpose(1, 2).contiguous()
            scales = grouped.abs().amax(3, keepdim=True).clamp(min=1e-20) / 127
            # Two neighbouring weights move as one 16-bit number.
            pairs = (grouped / scales).round_().to(torch.int8).view(torch.int16).transpose(2, 3).flatten(2)
            parts = [each.contiguous().view(torch.int8) for each in (pairs, scales.flatten(2))]
            self._blocks[start // COLUMNS :][: len(pairs)] = torch.cat(parts, 2).numpy()

    def times(self, quantized: tuple[Array, Array]) -> Array:
        return kernels.multiply(*quantized, self._blocks, self._bias)[:, : self._outputs]

    def __call__(self, states: Tensor) -> Tensor:
        rows = states.detach().reshape(-1, states.shape[-1]).contiguous().numpy()
        return torch.from_numpy(self.times(kernels.quantize(rows))).reshape(*states.shape[:-1], self._outputs)


def quantize_linears(model: nn.Module) -> None:
    """Each gets its `Int8Weights` as its `forward`, with any adapter merged into them."""
    layer: Any
    for layer in model.modules():
        if type(layer) in (nn.Linear, Conv1D):
            replace_forward(layer, Int8Weights(layer))
            layer.lora_down = layer.lora_up = None
