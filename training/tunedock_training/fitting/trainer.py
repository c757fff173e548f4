"""Fitting a model with transformers' Trainer, alone or as one process of several."""

import errno
import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from tunedock.recipe import Recipe
from tunedock_serving.engine.architectures import layers_of
from tunedock_serving.engine.grouping import within_tokens
from tunedock_serving.patches import CheckpointLoading
from tunedock_serving.predictors import Model
from tunedock_serving.predictors.storage import round_to
from tunedock_training.fitting.batches import MicroBatches
from tunedock_training.fitting.checkpoints import Checkpoints
from tunedock_training.fitting.progress import Progress
from tunedock_training.fitting.schedule import learning_rate, steps_per_epoch
from tunedock_training.fitting.zero import deepspeed_settings, gathered, in_shards
from tunedock_training.models.checkpoints import (
    RECENCY_BONUS,
    SELECTION_METRIC,
    WEIGHTS_FILE,
    Fitted,
    load_trained,
    saved_dtype,
)
from tunedock_training.models.methods import without_peft
from tunedock_training.models.precision import choose_precision
from tunedock_training.models.tokenization import Encoded
from tunedock_training.tasks.base import Task

# More tokens in one pass make a processor no quicker, and their activations are most of training's memory.
_CPU_PASS_TOKENS, _CPU_PASS_BYTES = 1024, 3 * 2**29
# What a token's activations take in float32, for each layer and each unit of the model's width.
_ACTIVATION_BYTES = 100


class _Arguments(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        """With several GPUs in view, Trainer would use DataParallel over all of them."""
        return min(int(super().n_gpu), 1)


class _Trainer(CheckpointLoading, Trainer):
    """A batch is only row numbers. The task makes tensors of them, and says what the loss is."""

    def __init__(
        self, task: Task[Any], model: Model, micro_batches: MicroBatches, validation: Encoded | None, **options: Any
    ) -> None:
        super().__init__(model=model.module, **options)
        self._task, self._tuned, self._micro_batches, self._validation = task, model, micro_batches, validation
        self.loss_is_scaled_for_ga = True

    def get_train_dataloader(self) -> Any:
        return self._micro_batches

    def get_resumed_dataloader(self, micro_batches: Any, done: int) -> Any:
        return micro_batches.after(done)

    def num_examples(self, _: Any) -> int:
        return len(self._micro_batches.rows)

    def floating_point_ops(self, _: Any) -> int:
        return 0

    def training_step(self, model: Any, inputs: dict[str, Any], *rest: Any, **options: Any) -> Any:
        passes = self._passes(inputs["rows"])
        return sum([super().training_step(model, inputs | {"rows": rows}, *rest, **options) for rows in passes])

    def _passes(self, rows: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        """Parts of a micro-batch whose gradients add up to its own. Several devices have to make equally many."""
        lengths = self._micro_batches.rows.lengths[rows]
        is_alone = self.args.use_cpu and self._micro_batches.devices == 1 and not self.is_deepspeed_enabled
        if not (is_alone and self._task.has_independent_rows):
            return [rows]
        return [rows[part] for part in within_tokens(lengths, self._pass_tokens)]

    @cached_property
    def _pass_tokens(self) -> int:
        module = without_peft(self._tuned.module)
        units = len(layers_of(module)) * module.get_input_embeddings().weight.shape[1]
        return int(min(_CPU_PASS_TOKENS, _CPU_PASS_BYTES // max(1, _ACTIVATION_BYTES * units)))

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Any:
        return self._task.step(self._tuned, model, self._micro_batches.rows, inputs["rows"])[0] * inputs["weight"]

    @torch.no_grad()
    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        rows, micro_batches = self._validation, self._micro_batches
        assert rows is not None
        module: Any = self.model_wrapped if self.is_deepspeed_enabled else self.model
        module.eval()
        order, size = rows.lengths.argsort(kind="stable"), self.args.per_device_train_batch_size
        batches = np.split(order, range(size, len(order), size))
        # Under ZeRO-3 every device has to make as many forward passes as the others.
        spare = [order[:1]] * (-len(batches) % micro_batches.devices)
        results = []
        for batch in [*batches, *spare][micro_batches.rank :: micro_batches.devices]:
            loss, outputs = self._task.step(self._tuned, module, rows, batch)
            results.append((float(loss), outputs.float().cpu().numpy()))
        if micro_batches.devices > 1:
            shares: list[Any] = [None] * micro_batches.devices
            torch.distributed.all_gather_object(shares, results)
            results = [result for turn in zip(*shares, strict=True) for result in turn][: len(batches)]
        scores = {"loss": sum(loss for loss, _ in results) / int(rows.counts.sum())}
        if np.isfinite(scores["loss"]):
            scores |= self._task.judge(rows, np.concatenate([outputs for _, outputs in results])[order.argsort()])
        logs = {f"eval_{name}": value for name, value in scores.items()}
        bonus = self._task.recency_bonus(len(rows)) * self.state.global_step / self.state.max_steps
        metric = self._task.selection_metric(scores) if len(scores) > 1 else -np.inf
        self.log(logs | {SELECTION_METRIC: metric, RECENCY_BONUS: bonus})
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, logs)
        return logs

    def save_model(self, output_dir: Any = None, _internal_call: bool = False) -> None:
        weights = {name: weight for name, weight in self._tuned.module.named_parameters() if weight.requires_grad}
        Path(output_dir).mkdir(parents=True, exist_ok=True)
        # DeepSpeed resumes from state of its own, so these can be rounded as the run will keep them.
        dtype = saved_dtype(self._tuned.module) if self.is_deepspeed_enabled else torch.float32
        for number, shard in enumerate(in_shards(weights)):
            with gathered(shard.values()) if self.is_deepspeed_enabled else nullcontext():
                if self.is_world_process_zero():
                    copies = {name: round_to(each.data, dtype).cpu().contiguous() for name, each in shard.items()}
                    save_file(copies, Path(output_dir, f"trained-{number}.safetensors" if number else WEIGHTS_FILE))

    def load_weights(self, checkpoint: Path) -> None:
        load_trained(self.model, checkpoint)


def fit(
    task: Task[Any],
    model: Model,
    train: Encoded,
    validation: Encoded | None,
    recipe: Recipe,
    folder: Path,
    steps: int,
    fewest_checks: int = 1,
    callbacks: Sequence[TrainerCallback] = (),
) -> None:
    """Trains from the last checkpoint in `folder` to the end, and leaves the result there for `Fitted.read`."""
    training = recipe.training
    arguments = _arguments(recipe, steps, folder)
    interval = min(steps_per_epoch(training, len(train)), -(-arguments.max_steps // fewest_checks))
    micro_batches = MicroBatches(
        train,
        int(training.batch_size),
        int(training.gradient_accumulation),
        training.seed,
        arguments.process_index,
        arguments.world_size,
    )
    checkpoints = Checkpoints(folder, interval, training.checkpoint_seconds, validates=validation is not None)
    trainer = _Trainer(
        task, model, micro_batches, validation, args=arguments, callbacks=[checkpoints, Progress(), *callbacks]
    )
    trainer.remove_callback(PrinterCallback)
    if micro_batches.rank:
        # Or every device would drop out the same units.
        torch.manual_seed(training.seed + micro_batches.rank)
    so_far = Fitted.read(folder)
    try:
        trainer.train(resume_from_checkpoint=str(folder / f"checkpoint-{so_far.step}") if so_far else None)
    except RuntimeError as error:
        # On a full disk, torch.save speaks only of an unexpected position in its file.
        if shutil.disk_usage(folder).free < 2**20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error
        raise


def _arguments(recipe: Recipe, steps: int, folder: Path) -> TrainingArguments:
    training, dtype, on_cpu = recipe.training, choose_precision(recipe.training), not torch.cuda.is_available()
    devices = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    return _Arguments(
        output_dir=str(folder),
        max_steps=steps,
        per_device_train_batch_size=-(-int(training.batch_size) // (int(training.gradient_accumulation) * devices)),
        gradient_accumulation_steps=int(training.gradient_accumulation),
        activation_checkpointing=training.gradient_checkpointing,
        learning_rate=learning_rate(recipe),
        lr_scheduler_type="cosine",
        warmup_steps=training.warmup,
        weight_decay=training.weight_decay,
        seed=training.seed,
        save_strategy="no",
        logging_steps=10,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
        use_cpu=on_cpu,
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16,
        ddp_backend="gloo" if on_cpu and torch.distributed.is_initialized() else None,
        ddp_broadcast_buffers=False,
        ddp_find_unused_parameters=training.method == "full",
        deepspeed=deepspeed_settings(training),
    )
