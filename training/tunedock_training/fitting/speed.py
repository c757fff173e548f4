"""Quicker arithmetic for a model in training. None of it can be undone: what is saved and scored is loaded afresh."""

from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tunedock.errors import UserError
from tunedock.recipe import Training
from tunedock_serving.engine.linears import Linear, float_linear, has_kernels
from tunedock_serving.machine import this_machine

# Plain attention keeps a square of weights for each text, which past this length costs more than it saves.
PLAIN_ATTENTION_TOKENS = 512


def choose_precision(training: Training) -> torch.dtype:
    if not torch.cuda.is_available():
        native = has_kernels(torch.bfloat16) and training.precision == "auto"
        return torch.bfloat16 if native or training.precision == "bfloat16" else torch.float32
    # A T4 only emulates bfloat16, slowly.
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    if training.precision == "bfloat16" and not native:
        raise UserError("This GPU has no bfloat16. Set training.precision to auto.")
    return torch.float32 if training.precision == "float32" else torch.bfloat16 if native else torch.float16


def speed_up(model: Any, dtype: torch.dtype, longest: int) -> None:
    """`model` is a transformers model that will run under autocast to `dtype`, on texts of up to `longest` tokens."""
    on_cpu = model.device.type == "cpu"
    locked = [each for each in model.modules() if type(each) in (nn.Linear, Conv1D) and not each.weight.requires_grad]
    if dtype != torch.float32:
        # Autocast would otherwise convert each of these weights again in every pass.
        for linear in locked:
            linear.weight = nn.Parameter(linear.weight.to(dtype), requires_grad=False)
    elif on_cpu and has_kernels(dtype) and 4 * sum(each.weight.nbytes for each in locked) < this_machine().memory:
        for linear in locked:
            weight = linear.weight.T if isinstance(linear, Conv1D) else linear.weight
            kernels = float_linear(weight, linear.bias, dtype), float_linear(weight.T, None, dtype)
            linear.forward = partial(_LockedLinear.apply, *kernels)
    for module in model.modules():
        if (kind := type(module)) is lora.Linear:
            module.forward = partial(_adapted, module, dtype)
        elif kind is nn.Dropout and on_cpu:
            module.forward = partial(_drop_in, module)
        elif hasattr(module, "compute_dtype"):
            module.compute_dtype = dtype
    if on_cpu and longest <= PLAIN_ATTENTION_TOKENS:
        # On a processor, the fused kernel's backward pass is slow in 16 bits, and has no dropout.
        model.set_attn_implementation("eager")


class _LockedLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, ahead: Linear, back: Linear, rows: Tensor) -> Tensor:
        context.back = back
        return ahead(rows.contiguous())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.back(gradient.contiguous())


def _adapted(layer: Any, dtype: torch.dtype, states: Tensor) -> Tensor:
    """PEFT's sum, without its passes over the whole output to scale and convert it."""
    rows = states.flatten(0, -2).to(dtype)
    down = layer.lora_A["default"](layer.lora_dropout["default"](rows))
    up = layer.lora_B["default"].weight.T.to(dtype)
    total: Tensor = layer.base_layer(rows).addmm_(down, up, alpha=layer.scaling["default"])
    return total.view(*states.shape[:-1], -1)


def _drop_in(module: nn.Dropout, values: Tensor) -> Tensor:
    return drop(values, module.p if module.training else 0)


def drop(values: Tensor, share: float) -> Tensor:
    """Dropout that gets four decisions from each random number, where torch draws one number for each."""
    if not share:
        return values
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: values.numel()].view(values.shape).to(values.dtype, copy=True).ge_(share * 2**16 - 2**15)
    return values * kept.mul_(1 / (1 - share))
