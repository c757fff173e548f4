"""Quicker arithmetic for a model in training. None of it can be undone: what is saved and scored is loaded afresh."""

from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tunedock_serving.engine.linears import Linear, float_linear, has_kernels
from tunedock_serving.engine.stored_weights import StoredWeight, make_plain
from tunedock_serving.machine import this_machine
from tunedock_serving.patches import LoraParts, lora_parts, replace_forward, set_4bit_compute_dtype

# Eager attention saves each text's whole attention matrix, which past this length costs more than it saves.
EAGER_ATTENTION_TOKENS = 512


def speed_up(model: Any, dtype: torch.dtype, longest: int) -> None:
    """`model` is a transformers model that will run under autocast to `dtype`, on texts of up to `longest` tokens."""
    on_cpu = model.device.type == "cpu"
    for weight in model.parameters():
        if isinstance(weight, StoredWeight) and weight.requires_grad:
            make_plain(weight, weight.data.to(weight.like))
    frozen = [each for each in model.modules() if type(each) in (nn.Linear, Conv1D) and not each.weight.requires_grad]
    if dtype != torch.float32:
        # Autocast would otherwise convert each of these weights again in every pass.
        for linear in frozen:
            linear.weight = nn.Parameter(linear.weight.to(dtype), requires_grad=False)
    elif on_cpu and has_kernels(dtype) and 4 * sum(each.weight.nbytes for each in frozen) < this_machine().memory:
        for linear in (each for each in frozen if not isinstance(each.weight, StoredWeight)):
            weight = linear.weight.T if isinstance(linear, Conv1D) else linear.weight
            kernels = float_linear(weight, linear.bias, dtype), float_linear(weight.T, None, dtype)
            replace_forward(linear, partial(_FrozenLinear.apply, *kernels))
    for module in model.modules():
        if (kind := type(module)) is lora.Linear:
            replace_forward(module, partial(_lora_forward, lora_parts(module), dtype))
        elif kind is nn.Dropout and on_cpu:
            replace_forward(module, partial(_dropout_forward, module))
    set_4bit_compute_dtype(model, dtype)
    if on_cpu and longest <= EAGER_ATTENTION_TOKENS:
        # On a processor, the fused kernel's backward pass is slow in 16 bits, and has no dropout.
        model.set_attn_implementation("eager")


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, ahead: Linear, back: Linear, rows: Tensor) -> Tensor:
        context.back = back
        return ahead(rows.contiguous())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.back(gradient.contiguous())


def _lora_forward(layer: LoraParts, dtype: torch.dtype, states: Tensor) -> Tensor:
    """PEFT's sum, without its passes over the whole output to scale and convert it."""
    rows = states.flatten(0, -2).to(dtype)
    down = layer.a(layer.dropout(rows))
    up = layer.b.weight.T.to(dtype)
    total: Tensor = layer.base(rows).addmm_(down, up, alpha=layer.scaling)
    return total.view(*states.shape[:-1], -1)


def _dropout_forward(module: nn.Dropout, values: Tensor) -> Tensor:
    return drop(values, module.p if module.training else 0)


def drop(values: Tensor, share: float) -> Tensor:
    """Dropout that gets four decisions from each random number, where torch draws one number for each."""
    if not share:
        return values
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: values.numel()].view(values.shape).to(values.dtype, copy=True).ge_(share * 2**16 - 2**15)
    return values * kept.mul_(1 / (1 - share))
