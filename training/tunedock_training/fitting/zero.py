"""DeepSpeed's ZeRO: its settings, and dividing a model so that no process holds all of it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, cast

import torch
from torch import nn

from tunedock.recipe import Training
from tunedock_serving.engine.architectures import layers_of
from tunedock_serving.engine.stored_weights import make_plain

_SHARD_WEIGHTS = 2**27


def deepspeed_settings(training: Training) -> dict[str, Any] | None:
    if not training.strategy.startswith("zero"):
        return None
    from_trainer = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    return dict.fromkeys([*from_trainer, "gradient_clipping"], "auto") | {
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": "auto"},
        "zero_optimization": {
            "stage": int(training.strategy[-1]),
            "offload_optimizer": {"device": "cpu" if training.offload else "none"},
            "reduce_bucket_size": 2**24,
        },
        # DeepSpeed's own optimizer for offloading has to be compiled on the machine. torch's does the same sums.
        "zero_force_ds_cpu_optimizer": False,
    }


def hand_over(module: Any, training: Training, dtype: torch.dtype) -> None:
    """Converts the weights a layer at a time, and under ZeRO-3 leaves each process only its share of each layer."""
    from deepspeed import zero

    done: set[nn.Parameter] = set()
    for part in (*layers_of(module), module):
        for weight in set(part.parameters()) - done:
            if weight.is_floating_point():
                make_plain(weight, weight.data.to(weight.device, dtype))
        done.update(part.parameters())
        if training.strategy == "zero3":
            zero.Init(module=part, dtype=dtype, mem_efficient_linear=False)


def gathered(weights: Iterable[nn.Parameter]) -> AbstractContextManager[None]:
    from deepspeed import zero

    return cast(AbstractContextManager[None], zero.GatheredParameters(list(weights)))


def in_shards(weights: Mapping[str, nn.Parameter]) -> Iterator[dict[str, nn.Parameter]]:
    """Groups that one process can gather at once."""
    shard: dict[str, nn.Parameter] = {}
    size = 0
    for name, weight in weights.items():
        if size >= _SHARD_WEIGHTS:
            yield shard
            shard, size = {}, 0
        shard[name], size = weight, size + getattr(weight, "ds_numel", weight.numel())
    yield shard
