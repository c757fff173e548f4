"""Fitting a model with transformers' Trainer."""

from pathlib import Path
from typing import Any

import torch
from transformers import DataCollatorWithPadding, PrinterCallback, Trainer, TrainingArguments

from tunedock.errors import UserError
from tunedock.recipe import Training
from tunedock_training.checkpoints import Checkpoints
from tunedock_training.progress import Progress
from tunedock_training.schedule import learning_rate, total_steps
from tunedock_training.tasks.classification import Objective
from tunedock_training.tokenization import LengthSampler, TokenizedRows


class _Trainer(Trainer):
    def __init__(self, objective: Objective, **options: Any) -> None:
        super().__init__(
            compute_loss_func=objective.loss,
            compute_metrics=lambda result: objective.scores(result.label_ids, result.predictions),
            **options,
        )
        self._objective = objective

    def _get_train_sampler(self, train_dataset: Any = None) -> LengthSampler:
        rows_per_step = self.args.train_batch_size * self.args.gradient_accumulation_steps
        return LengthSampler(train_dataset, rows_per_step, self.args.seed)

    def _get_eval_sampler(self, eval_dataset: Any) -> Any:
        return eval_dataset.lengths.argsort(kind="stable").tolist()

    def evaluate(self, *arguments: Any, **options: Any) -> dict[str, float]:
        metrics = super().evaluate(*arguments, **options)
        return metrics | {"eval_merit": self._objective.merit(metrics)}


def fit(
    model: Any,
    tokenizer: Any,
    objective: Objective,
    train: TokenizedRows,
    validation: TokenizedRows,
    training: Training,
    folder: Path,
) -> tuple[int, list[dict[str, Any]]]:
    """Trains from the last checkpoint in `folder`, and leaves `model` at its best. Returns that step, and the log."""
    checkpoints = Checkpoints(folder, training.checkpoint_seconds)
    trainer = _Trainer(
        objective,
        model=model,
        args=training_arguments(training, len(train), folder),
        data_collator=DataCollatorWithPadding(tokenizer),
        train_dataset=train,
        eval_dataset=validation,
        preprocess_logits_for_metrics=lambda outputs, _: outputs[0] if isinstance(outputs, tuple) else outputs,
        callbacks=[checkpoints, Progress()],
    )
    trainer.remove_callback(PrinterCallback)
    resume_point = checkpoints.resume_point()
    try:
        trainer.train(resume_from_checkpoint=str(resume_point) if resume_point else None)
    except torch.OutOfMemoryError:
        raise UserError(
            "The GPU ran out of memory. Raise training.gradient_accumulation, or lower training.max_length."
        ) from None
    # Takes mixed precision off the model again, so that what is recorded next is what float32 serving gives.
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    return trainer.state.best_global_step or trainer.state.global_step, trainer.state.log_history


def training_arguments(training: Training, rows: int, folder: Path) -> TrainingArguments:
    rows_per_pass = training.batch_size // training.gradient_accumulation
    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=total_steps(training, rows),
        per_device_train_batch_size=rows_per_pass,
        per_device_eval_batch_size=rows_per_pass,
        gradient_accumulation_steps=training.gradient_accumulation,
        learning_rate=learning_rate(training),
        lr_scheduler_type="cosine",
        warmup_steps=training.warmup,
        weight_decay=training.weight_decay,
        seed=training.seed,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        metric_for_best_model="merit",
        greater_is_better=True,
        label_names=["labels"],
        remove_unused_columns=False,
        logging_steps=10,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
        **device_settings(),
    )
    # With several GPUs in view, Trainer would multiply the recipe's batch size by their number.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def device_settings() -> dict[str, Any]:
    if not torch.cuda.is_available():
        return {"use_cpu": True, "dataloader_pin_memory": False}
    # A T4 only emulates bfloat16, slowly.
    return {"bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16": True}
