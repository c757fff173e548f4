"""Loading and saving a generator in the precision in which it is stored. Its arithmetic is another matter."""

import math
from collections import Counter
from pathlib import Path
from typing import Any, cast

import torch
from accelerate import init_empty_weights
from safetensors import SafetensorError, safe_open
from torch import Tensor
from transformers import AutoModelForCausalLM

from tunedock import memory
from tunedock.errors import UserError
from tunedock.manifest import Precision
from tunedock.model_folder import WEIGHT_FILES
from tunedock_serving.engine.stored_weights import keep_as_stored, make_plain, place
from tunedock_serving.predictors.loading import load_weights

SHARD_BYTES = 2**30
_DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}
# Smaller tensors are few, and go into all kinds of operators.
_LEAST_STORED_WEIGHTS = 2**16
_ROUNDED_AT_ONCE = 2**20


def checkpoint_size(folder: Path) -> tuple[torch.dtype, int]:
    """The type that most of its weights have, and their number. A config's own `dtype` is often out of date."""
    counts: Counter[torch.dtype] = Counter({torch.float32: 0})
    for path in folder.glob(WEIGHT_FILES):
        try:
            with safe_open(path, "pt") as file:
                for tensor in map(file.get_slice, file.keys()):
                    counts[_DTYPES.get(tensor.get_dtype(), torch.float32)] += math.prod(tensor.get_shape())
        except SafetensorError as error:
            raise UserError(f"Cannot load the model's weights from {path}: {error}. Copy it again.") from None
    return counts.most_common(1)[0][0], counts.total()


def loading_dtype(folder: Path) -> torch.dtype:
    stored, count = checkpoint_size(folder)
    return stored if count > memory.LARGE_MODEL_WEIGHTS else torch.float32


def load_causal_lm(folder: Path, *, four_bit: bool = False, **config: Any) -> tuple[Any, list[str]]:
    """As `load_weights`. It computes in float32, and a large one's 16-bit matrices stay mapped from their files."""
    dtype = loading_dtype(folder)
    module, absent = load_weights(AutoModelForCausalLM, folder, four_bit, dtype, **config)
    if dtype != torch.float32:
        for weight in module.parameters():
            if weight.dtype == dtype and weight.ndim > 1 and weight.numel() >= _LEAST_STORED_WEIGHTS:
                keep_as_stored(weight, torch.empty(0, device=weight.device))
        place(module, str(module.device))
        _restore_float32(module, folder)
    module.stored_dtype = checkpoint_size(folder)[0]
    return module, absent


def _restore_float32(module: Any, folder: Path) -> None:
    """Loading in 16 bits also rounds the buffers that a model computes, and tensors that are stored in float32."""
    module.config.dtype = torch.float32
    tensors = module.state_dict(keep_vars=True)
    buffers = {name: each for name, each in module.named_buffers() if each.dtype in (torch.bfloat16, torch.float16)}
    if buffers:
        with init_empty_weights(include_buffers=False):
            exact = AutoModelForCausalLM.from_config(module.config, dtype=torch.float32)
        for name, buffer in buffers.items():
            buffer.data = (buffer if name in tensors else exact.get_buffer(name)).to(buffer.device, torch.float32)
    for path in folder.glob(WEIGHT_FILES):
        with safe_open(path, "pt") as file:
            for name in tensors.keys() & set(file.keys()):
                if file.get_slice(name).get_dtype() == "F32" and tensors[name].is_floating_point():
                    make_plain(tensors[name], file.get_tensor(name).to(module.device))


def stored_dtype(module: Any) -> torch.dtype:
    return getattr(module, "stored_dtype", torch.float32)


def precision_name(dtype: torch.dtype) -> Precision:
    return cast(Precision, str(dtype).removeprefix("torch."))


def save_weights(module: Any, folder: Path) -> None:
    """In the precision that it was loaded from. The model is left in that, and is of no more use."""
    for weight in module.parameters():
        make_plain(weight, round_to(weight.data, stored_dtype(module)))
    module.save_pretrained(folder, max_shard_size=SHARD_BYTES)


def round_to(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Stochastic rounding, seeded. Rounding to the nearest would drop all of a change that is under half a step."""
    if dtype in (values.dtype, torch.float32):
        return values.to(dtype)
    rounded, random = values.to(dtype).contiguous(), torch.Generator(values.device).manual_seed(0)
    parts = (each.flatten().split(_ROUNDED_AT_ONCE) for each in (values, rounded))
    for exact, nearest in zip(*parts, strict=True):
        if (error := exact.float() - nearest).any():
            other = nearest.nextafter(torch.full_like(nearest, math.inf).copysign(error).to(dtype))
            draws = torch.rand(len(exact), generator=random, device=exact.device)
            nearest.copy_(torch.where(draws < error / (other.float() - nearest), other, nearest))
    return rounded
