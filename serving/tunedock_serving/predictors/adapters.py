"""Applying a LoRA adapter to its base model, so that the serving image needs no training library."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tunedock.errors import UserError
from tunedock.model_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS


@torch.no_grad()
def apply_adapter(model: Any, folder: Path) -> None:
    weights, config = load_file(folder / ADAPTER_WEIGHTS), json.loads((folder / ADAPTER_CONFIG).read_bytes())
    for name, module in model.named_modules():
        keys = [f"base_model.model.{name}.lora_{half}.weight" for half in "AB"]
        if not all(key in weights for key in keys):
            continue
        down, up = (weights.pop(key).to(model.device, torch.float32) for key in keys)
        up = up * config["lora_alpha"] / (config["r"] ** 0.5 if config.get("use_rslora") else config["r"])
        if module.weight.is_floating_point():
            module.weight.data = module.weight + ((up @ down).T if isinstance(module, Conv1D) else up @ down)
        else:
            # Rounding the sum to four bits again would lose most of what was learnt.
            module.register_forward_hook(partial(_add_adapter, down, up))
    if weights:
        raise UserError(f"The adapter does not fit its base model, which has no {min(weights)}. Package it again.")


def _add_adapter(down: Tensor, up: Tensor, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + (inputs[0].float() @ down.T @ up.T).to(output.dtype)
