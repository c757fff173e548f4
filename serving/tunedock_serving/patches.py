"""Every use of a library's private parts, and every change to its objects' behaviour, with the reason for each.

Everything else goes through public hooks. pyproject.toml caps transformers and PEFT at the minor versions on which
these are tested.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


def replace_forward(module: nn.Module, forward: Callable[..., Any]) -> None:
    """A hook cannot skip a module's own computation, and a module of another class would rename saved weights."""
    module.forward = forward


def onednn_linear(weight: Tensor, bias: Tensor | None, typical_rows: int) -> Callable[[Tensor], Tensor]:
    """torch's public way to these prepacked kernels is `torch.compile`, which needs a C++ compiler where it runs."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), typical_rows)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def onednn_int8_linear(
    weight: Tensor, scales: Tensor, typical_rows: int, *, has_vnni: bool
) -> Callable[[Tensor], Tensor]:
    """Likewise, from uint8 rows to float32 sums times each output's scale.

    Without VNNI, oneDNN's matrix product packs its weights again in every call, and its 1x1 convolution does not.
    """
    zeros, width = torch.zeros(len(weight), dtype=torch.int64), weight.shape[1]
    output: tuple[Any, ...] = 1.0, 0, torch.float32, "none", [], ""
    if has_vnni:
        packed = torch.ops.onednn.qlinear_prepack(weight, [typical_rows, width])
        return lambda rows: torch.ops.onednn.qlinear_pointwise(rows, 1.0, 0, packed, scales, zeros, None, *output)
    plain = [1, 1], [0, 0], [1, 1], 1  # Stride, padding, dilation and groups.
    kernel = torch.ops.onednn.qconv_prepack(
        weight[..., None, None], scales, 1.0, 0, *plain, [1, width, 1, typical_rows]
    )

    def convolve(rows: Tensor) -> Tensor:
        image = rows[None, None].permute(0, 3, 1, 2)
        sums: Tensor = torch.ops.onednn.qconv_pointwise(image, 1.0, 0, kernel, scales, zeros, None, *plain, *output)
        return sums[0, :, 0].T

    return convolve


def keep_4bit_layout(model: nn.Module) -> None:
    """On some processors bitsandbytes would repack its weights at first use, after which they cannot be trained."""
    _set_where_present(model, "support_avx512bf16_for_cpu", False)


def set_4bit_compute_dtype(model: nn.Module, dtype: torch.dtype) -> None:
    """bitsandbytes takes it only at loading, which is before the precision is chosen."""
    _set_where_present(model, "compute_dtype", dtype)


def _set_where_present(model: nn.Module, name: str, value: object) -> None:
    for module in model.modules():
        if hasattr(module, name):
            setattr(module, name, value)


class LoraParts(NamedTuple):
    base: nn.Module
    dropout: nn.Module
    a: nn.Module
    b: nn.Linear
    scaling: float


def lora_parts(layer: Any) -> LoraParts:
    """Of PEFT's `lora.Linear`, which has no setting that fuses its scaling and its sum into the second product."""
    tables = layer.lora_dropout, layer.lora_A, layer.lora_B, layer.scaling
    return LoraParts(layer.base_layer, *(table["default"] for table in tables))


class CheckpointLoading:
    """For a subclass of Trainer, which has a public method for saving a model's weights and none for loading them."""

    def load_weights(self, checkpoint: Path) -> None:
        raise NotImplementedError

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        self.load_weights(Path(resume_from_checkpoint))
