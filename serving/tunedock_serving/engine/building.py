"""Putting a fast encoder together for a device and a precision."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tunedock.manifest import Precision
from tunedock_serving.engine.architectures import is_bert_style
from tunedock_serving.engine.bert import BertEncoder
from tunedock_serving.engine.encoder import Encoder, MakeLinear, Pooling
from tunedock_serving.engine.linears import Int8Linear, Linear, SmoothQuantScales, float_linear
from tunedock_serving.engine.modernbert import ModernBertEncoder
from tunedock_serving.engine.packed import Packed
from tunedock_serving.engine.padded import Padded

Encode = Callable[[Sequence[Sequence[int]]], Tensor]
"""From the token ids of texts to one pooled row for each."""

CALIBRATION_FILE = "int8.safetensors"
"""Its keys start with a layer's number. In int8, a layer that has none runs in bfloat16."""


def new_encoder(model: Any, pooling: Pooling, dtype: torch.dtype, make: MakeLinear) -> Encoder:
    return (BertEncoder if is_bert_style(model) else ModernBertEncoder)(model, pooling, dtype, make)


def build_encoder(model: Any, pooling: Pooling, precision: Precision, calibration: Mapping[str, Tensor]) -> Encode:
    dtype = torch.float32 if precision == "int8" else getattr(torch, precision)

    def make(name: str, weight: Tensor, bias: Tensor) -> Linear:
        if precision != "int8":
            return float_linear(weight, bias, dtype)
        if name in calibration:
            return Int8Linear(weight, bias, SmoothQuantScales(*calibration[name]))
        linear = float_linear(weight, bias, torch.bfloat16)
        return lambda rows: linear(rows.bfloat16()).float()

    encoder = new_encoder(model, pooling, dtype, make)
    return Packed(encoder) if model.device.type == "cpu" else Padded(encoder, model.device)


@torch.inference_mode()
def calibrate(model: Any, pooling: Pooling, texts: Sequence[Sequence[int]]) -> dict[str, Tensor]:
    """The SmoothQuant scales of each linear layer, which are all that int8 needs besides the float weights."""
    seen: dict[str, list[Tensor]] = defaultdict(list)
    weights = {}

    def make(name: str, weight: Tensor, bias: Tensor) -> Linear:
        weights[name] = weight.norm(dim=0, keepdim=True)
        linear = float_linear(weight, bias, torch.float32)

        def watch(rows: Tensor) -> Tensor:
            seen[name].append(rows)
            return linear(rows)

        return watch

    Packed(new_encoder(model, pooling, torch.float32, make), in_order=True)(texts)
    return {name: torch.stack(SmoothQuantScales.measure(torch.cat(rows), weights[name])) for name, rows in seen.items()}
