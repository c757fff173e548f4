"""`tunedock check`: what a recipe would train on, without loading a model."""

from typing import Any

from tunedock.recipe import Recipe
from tunedock_training.data.dataset import load_dataset
from tunedock_training.schedule import learning_rate, total_steps


def check_recipe(recipe: Recipe) -> dict[str, Any]:
    dataset = load_dataset(recipe)
    return {
        "rows": len(dataset.source.rows),
        "labels": dataset.source.label_counts(),
        "positive_label": dataset.positive_label,
        "skipped_lines": dataset.source.skipped_lines,
        "train_rows": len(dataset.train),
        "validation_rows": len(dataset.validation),
        "base_model": recipe.base_model,
        "method": recipe.training.method,
        "steps": total_steps(recipe.training, len(dataset.train)),
        "learning_rate": learning_rate(recipe.training),
    }
