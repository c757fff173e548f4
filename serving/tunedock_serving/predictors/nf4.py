"""The base model as QLoRA's adapter knows it, rounded to NF4, for what cannot hold weights in four bits."""

from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.base import get_keys_to_not_convert
from transformers.quantizers.quantizers_utils import should_convert_module

from tunedock_serving.predictors.model import default_device


def quantized_layers(model: Any) -> dict[str, Any]:
    """By name, those that transformers loads in four bits."""
    kept = get_keys_to_not_convert(model)
    layers = ((name, module) for name, module in model.named_modules() if type(module) in (nn.Linear, Conv1D))
    return {name: module for name, module in layers if should_convert_module(name, kept)}


def rounded_to_nf4(layer: nn.Module, weight: Tensor) -> Tensor:
    """With the shape, type and device of `weight`, which is the layer's."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    matrix = (weight.T if isinstance(layer, Conv1D) else weight).to(default_device()).contiguous()
    rounded: Tensor = dequantize_4bit(*quantize_4bit(matrix, compress_statistics=True, quant_type="nf4"))
    return (rounded.T if isinstance(layer, Conv1D) else rounded).to(weight).contiguous()
