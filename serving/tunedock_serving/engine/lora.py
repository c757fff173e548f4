"""Applying a LoRA adapter to its base model, so that the serving image needs no training library."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tunedock.errors import UserError
from tunedock.model_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS


def apply_adapter(model: Any, folder: Path) -> None:
    """It stays beside the base model's weights: rounding their sum to 16 bits or 4 would lose some of it."""
    weights, config = load_file(folder / ADAPTER_WEIGHTS), json.loads((folder / ADAPTER_CONFIG).read_bytes())
    scaling = config["lora_alpha"] / (config["r"] ** 0.5 if config.get("use_rslora") else config["r"])
    for name, module in model.named_modules():
        keys = [f"base_model.model.{name}.lora_{half}.weight" for half in "AB"]
        if all(key in weights for key in keys):
            down, up = (weights.pop(key).to(model.device, torch.float32) for key in keys)
            module.register_buffer("lora_down", down, persistent=False)
            module.register_buffer("lora_up", up * scaling, persistent=False)
            module.register_forward_hook(_add_adapter)
    if weights:
        raise UserError(f"The adapter does not fit its base model, which has no {min(weights)}. Package it again.")


def _add_adapter(module: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    if module.lora_down is None:
        return output
    added: Tensor = inputs[0].float() @ module.lora_down.T @ module.lora_up.T
    return output + added.to(output.dtype)


def merged_rows(layer: Any, outputs: slice) -> Tensor:
    """Of a linear layer's weight, in float32: those outputs by all inputs, with any adapter."""
    rows: Tensor = (layer.weight.data.T if isinstance(layer, Conv1D) else layer.weight.data)[outputs].float()
    return rows if getattr(layer, "lora_down", None) is None else rows.addmm(layer.lora_up[outputs], layer.lora_down)


def merge_adapter(model: nn.Module) -> None:
    """For a model in float32. It gets new weights, so one that shares the old ones is unchanged."""
    module: Any
    for module in model.modules():
        if getattr(module, "lora_down", None) is not None:
            weight = merged_rows(module, slice(None))
            module.weight.data = weight.T.contiguous() if isinstance(module, Conv1D) else weight
            module.lora_down = module.lora_up = None
