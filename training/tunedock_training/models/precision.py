"""The type in which training does its arithmetic."""

import torch

from tunedock.errors import UserError
from tunedock.recipe import Training
from tunedock_serving.engine.linears import has_kernels


def choose_precision(training: Training) -> torch.dtype:
    if not torch.cuda.is_available():
        native = has_kernels(torch.bfloat16) and training.precision == "auto"
        return torch.bfloat16 if native or training.precision == "bfloat16" else torch.float32
    # A T4 only emulates bfloat16, slowly.
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    if training.precision == "bfloat16" and not native:
        raise UserError("This GPU has no bfloat16. Set training.precision to auto.")
    return torch.float32 if training.precision == "float32" else torch.bfloat16 if native else torch.float16
