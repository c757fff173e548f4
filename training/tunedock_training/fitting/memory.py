"""How many rows fit in a micro-batch, from the activations that the longest row saves for the backward pass."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tunedock.errors import UserError
from tunedock.recipe import Training
from tunedock_serving.engine.architectures import layers_of
from tunedock_serving.engine.stored_weights import is_large, streamed_bytes
from tunedock_serving.machine import this_machine
from tunedock_serving.predictors import Model
from tunedock_training.models.methods import without_peft
from tunedock_training.models.precision import choose_precision
from tunedock_training.models.tokenization import Encoded
from tunedock_training.tasks.base import Task

_LARGEST_BATCH = 256
# Temporary tensors and gaps between blocks take about as much again as what is kept.
_MARGIN = 2
# A gradient and AdamW's two averages.
_BYTES_PER_WEIGHT = 12
# On a processor, torch and oneDNN report a failed allocation with a plain RuntimeError.
_FAILED_ALLOCATIONS = ("DefaultCPUAllocator", "bad_alloc", "Cannot allocate memory", "could not create a primitive")


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_gpu = isinstance(error, torch.OutOfMemoryError) and torch.cuda.is_available()
        if not (on_gpu or isinstance(error, MemoryError) or any(each in str(error) for each in _FAILED_ALLOCATIONS)):
            raise
        raise UserError(
            f"The {'GPU' if on_gpu else 'machine'} ran out of memory. Set training.gradient_accumulation to auto or "
            "training.gradient_checkpointing to true, or lower training.max_length."
        ) from None


def suited_to_size(model: Model, training: Training) -> Training:
    """A large model gets micro-batches that fit unless the recipe sizes them. One processor takes passes anyway."""
    if (lacking := streamed_bytes(model.module)) and training.strategy != "zero3":
        raise UserError(
            f"The GPU lacks {lacking / 2**30:.0f} GiB for the base model's weights. Set training.method to qlora, "
            "which holds them in 4 bits, or training.strategy to zero3, which divides them over several GPUs."
        )
    takes_passes = training.strategy == "single" and model.device.type == "cpu"
    is_unsized = training.gradient_accumulation == 1 and training.batch_size != "auto" and training.strategy != "ray"
    if is_large(model.module) and is_unsized and not takes_passes:
        return training.with_values({"gradient_accumulation": "auto"})
    return training


def settle_batch(task: Task[Any], model: Model, rows: Encoded, training: Training, devices: int) -> Training:
    """`training` with a number in place of `auto`."""
    fitting = _rows_that_fit(task, model, rows, training, devices) * devices
    if not fitting:
        if not training.gradient_checkpointing:
            return settle_batch(task, model, rows, training.with_values({"gradient_checkpointing": True}), devices)
        raise UserError(
            "Not even one of the longest rows fits in memory, with gradient checkpointing too. Lower "
            "training.max_length."
        )
    if training.batch_size == "auto":
        accumulation = int(training.gradient_accumulation)
        # A batch that is most of the file would leave too few steps to learn from.
        most = max(1, min(fitting, _LARGEST_BATCH // accumulation, len(rows) // (8 * accumulation)))
        return training.with_values({"batch_size": accumulation * 2 ** (most.bit_length() - 1)})
    size = training.batch_size
    accumulation = next(count for count in range(1, size + 1) if size % count == 0 and size // count <= fitting)
    return training.with_values({"gradient_accumulation": accumulation})


def _rows_that_fit(task: Task[Any], model: Model, rows: Encoded, training: Training, devices: int) -> int:
    module, dtype = without_peft(model.module).train(), choose_precision(training)

    def kept_bytes(count: int) -> int:
        sizes = {}

        def keep(tensor: torch.Tensor) -> torch.Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with (
            torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32),
            torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        ):
            task.step(model, model.module, rows, np.full(count, rows.lengths.argmax()))
        return sum(sizes.values())

    try:
        if training.gradient_checkpointing:
            module.activation_checkpointing_enable()
        per_row = kept_bytes(2) - kept_bytes(1)
    except torch.OutOfMemoryError:
        return 0
    if training.gradient_checkpointing:
        # Only each layer's input is kept, and one layer at a time needs some thirty times that.
        per_row += 30 * per_row // max(1, len(layers_of(module)))
    state = _BYTES_PER_WEIGHT * sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
    if training.strategy == "zero3":
        state = (state + dtype.itemsize * module.num_parameters()) // devices
    return max(0, free_bytes(devices) - state) // (_MARGIN * max(per_row, 1))


def free_bytes(devices: int) -> int:
    if not torch.cuda.is_available():
        return this_machine().memory // devices
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def free_memory() -> None:
    """A model's parts refer to each other and to its Trainer, so they outlive their use."""
    gc.collect()
    torch.cuda.empty_cache()
