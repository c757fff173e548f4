"""Linear layers on oneDNN's kernels, which on most processors are several times quicker than torch's default."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tunedock_serving.patches import onednn_int8_linear, onednn_linear, replace_forward

Linear = Callable[[Tensor], Tensor]

_TYPICAL_ROWS = 256


def has_kernels(dtype: torch.dtype) -> bool:
    """Whether this processor, and this build of torch, multiply matrices of this type natively."""
    abilities = torch.cpu.get_capabilities()
    needs = {torch.float32: "avx2", torch.int8: "avx2", torch.bfloat16: "avx512_bf16", torch.float16: "amx_fp16"}
    return bool(torch.backends.mkldnn.is_available() and abilities.get(needs[dtype]))


def has_vnni() -> bool:
    return any(torch.cpu.get_capabilities().get(each) for each in ("avx512_vnni", "avx_vnni"))


def float_linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Linear:
    weight, bias = weight.detach().to(dtype), None if bias is None else bias.detach().to(dtype)
    if weight.is_cuda:
        return lambda rows: nn.functional.linear(rows, weight, bias)
    if has_kernels(dtype):
        return onednn_linear(weight, bias, _TYPICAL_ROWS)
    if dtype == torch.float32:
        return lambda rows: nn.functional.linear(rows, weight, bias)
    # What 16-bit hardware computes: rounded inputs, a float32 sum and a rounded result. The gate scores it this way.
    wide = float_linear(weight, bias, torch.float32)
    return lambda rows: wide(rows.float()).to(dtype)


def speed_up_linears(model: nn.Module) -> None:
    """Has each linear layer of any architecture run on a prepacked copy of its weights. It can no longer be trained."""
    for module in model.modules():
        if type(module) in (nn.Linear, Conv1D):
            weight = module.get_parameter("weight")
            if type(weight) is not nn.Parameter:
                continue  # Kept as it is stored, because there is no room for a copy.
            bias = module.bias if isinstance(module.bias, Tensor) else None
            matrix = weight.T if isinstance(module, Conv1D) else weight
            replace_forward(module, float_linear(matrix, bias, weight.dtype))


class SmoothQuantScales(NamedTuple):
    """Per input channel. Subtracting `centre` and dividing by `scale` moves outliers from activations into weights."""

    centre: Tensor
    scale: Tensor

    @classmethod
    def measure(cls, inputs: Tensor, weight: Tensor) -> SmoothQuantScales:
        centre, spread = inputs.mean(0), inputs.std(0)
        # A migration strength of 0.5.
        scale = (spread.clamp(min=float(spread.median()) / 2 + 1e-9) / weight.norm(dim=0).clamp(min=1e-6)).sqrt()
        return cls(centre, scale)


class Int8Linear:
    """Activations are quantized per token, and integer sums are exact, so no text can move another's answer."""

    def __init__(self, weight: Tensor, bias: Tensor, smoothing: SmoothQuantScales) -> None:
        weight, bias = weight.detach(), bias.detach()
        self._gain = 1 / smoothing.scale
        self._offset = -smoothing.centre * self._gain
        self._bias = (bias.double() + weight.double() @ smoothing.centre.double()).float()
        scaled = weight * smoothing.scale
        # Without VNNI, a processor adds neighbouring products in 16 bits and silently saturates. It cannot while
        # each two neighbouring weights sum to at most 128, and so every processor gets the same integers.
        pairs = (scaled[:, 0::2] + scaled[:, 1::2]).abs().amax(1)
        self._steps = torch.maximum(pairs, scaled.abs().amax(1)).clamp(min=1e-12) / 127
        integers = (scaled / self._steps[:, None]).round()
        self._sums = integers.sum(1) * self._steps
        self._multiply = onednn_int8_linear(integers.to(torch.int8), self._steps, _TYPICAL_ROWS, has_vnni=has_vnni())

    def __call__(self, rows: Tensor) -> Tensor:
        rows = torch.addcmul(self._offset, rows, self._gain)
        low = rows.amin(1, keepdim=True)
        step = rows.amax(1, keepdim=True).sub_(low).div_(255).clamp_(min=1e-12)
        # The half step makes the cast round to the nearest. NumPy's cast is four times as quick as torch's.
        levels = rows.sub_(low - step / 2).mul_(step.reciprocal()).numpy().astype(np.uint8)
        sums = self._multiply(torch.from_numpy(levels))
        return torch.addcmul(self._bias, sums, step, out=sums).addcmul_(low, self._sums)
