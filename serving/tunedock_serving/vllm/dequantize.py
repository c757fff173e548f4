"""python -m tunedock_serving.vllm.dequantize BASE TARGET PRECISION writes a QLoRA adapter's base as vLLM holds it.

vLLM's own four-bit layers are unreliable under an adapter. This is a process of its own so that its GPU memory goes.
"""

import shutil
import sys
from pathlib import Path

import torch
from accelerate import init_empty_weights
from safetensors import safe_open
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from tunedock.model_folder import WEIGHT_FILES
from tunedock_serving.predictors.loading import load_config
from tunedock_serving.predictors.nf4 import quantized_layers, rounded_to_nf4
from tunedock_serving.predictors.storage import SHARD_BYTES, loading_dtype


def dequantize(base: Path, target: Path, dtype: torch.dtype) -> None:
    """Each of the base's files is deleted once it has been read."""
    with init_empty_weights():
        model = AutoModelForCausalLM.from_config(load_config(base))
    layers = {f"{name}.weight": layer for name, layer in quantized_layers(model).items()}
    loaded = loading_dtype(base)
    target.mkdir()
    for path in base.glob("*config.json"):
        shutil.copy(path, target)
    for path in sorted(base.glob(WEIGHT_FILES)):
        with safe_open(path, "pt") as file:
            shard, names = {}, file.keys()
            for at, name in enumerate(names, 1):
                layer = layers.get(name) or layers.get(f"{model.base_model_prefix}.{name}")
                tensor = file.get_tensor(name)
                shard[name] = rounded_to_nf4(layer, tensor.to(loaded)).to(dtype) if layer else tensor
                if at == len(names) or sum(each.nbytes for each in shard.values()) >= SHARD_BYTES:
                    save_file(shard, target / f"{path.stem}-{at}.safetensors", {"format": "pt"})
                    shard = {}
        path.unlink()


if __name__ == "__main__":
    dequantize(Path(sys.argv[1]), Path(sys.argv[2]), getattr(torch, sys.argv[3]))
