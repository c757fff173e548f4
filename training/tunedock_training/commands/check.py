"""`tunedock check`: what a recipe would train on, without loading a model."""

from typing import Any

from tunedock.recipe import Recipe
from tunedock_training.data import repeats
from tunedock_training.data.survey import left_out_advice
from tunedock_training.fitting.schedule import learning_rate, total_steps
from tunedock_training.models.token_lengths import token_lengths
from tunedock_training.tasks.data import TaskData
from tunedock_training.tasks.registry import data_class


def check_recipe(recipe: Recipe) -> dict[str, Any]:
    data, training = data_class(recipe.task)(recipe), recipe.training
    report = {
        "rows": len(data.source),
        **data.summary(),
        "unused_text_columns": data.left_out,
        "train_rows": len(data.train),
        "validation_rows": len(data.validation),
        "validation_overlap": repeats.overlap(*data.folds[0]),
        "fits": len(data.folds) + data.refits,
        "base_model": recipe.base_model,
        "tokens": token_lengths(recipe, data.measured_texts(), data.length_limits),
        "method": training.method,
        "steps": None
        if training.batch_size == "auto"
        else total_steps(recipe, len(data.train), long_texts=data.has_long_texts),
        "learning_rate": learning_rate(recipe, len(data.labels)),
    }
    return report | {"advice": [*data.advice(report), *_advice(data, report)]}


def _advice(data: TaskData[Any], report: dict[str, Any]) -> list[str]:
    tokens, advice = report["tokens"], []
    if report["unused_text_columns"]:
        advice.append(left_out_advice(report["unused_text_columns"]))
    if not report["validation_rows"]:
        advice.append("There are too few different texts to hold any out. Add rows.")
    if report["validation_overlap"]["rows"]:
        advice.append(
            "Some validation texts are also trained on, so they cannot give fair scores. Remove them from one file."
        )
    if tokens is None:
        advice.append(f"Token lengths are left out: no tokenizer.json could be had from {data.recipe.base_model}.")
    elif tokens["share_of_tokens_cut"] > 0.05 and data.truncates:
        advice.append(
            f"{tokens['share_of_tokens_cut']:.0%} of tokens would be cut. "
            "Raise training.max_length, or choose a model with a longer window."
        )
    return advice
