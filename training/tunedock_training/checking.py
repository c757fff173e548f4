"""`tunedock check`: what a recipe would train on, without loading a model."""

import json
from typing import Any

from tunedock.recipe import Recipe
from tunedock_training.data import repeats
from tunedock_training.data.dataset import Dataset, load_dataset
from tunedock_training.data.labels import list_labels
from tunedock_training.data.roles import columns_of
from tunedock_training.data.survey import left_out_advice
from tunedock_training.data.text_rows import TextDataset, load_text_dataset
from tunedock_training.schedule import learning_rate, total_steps
from tunedock_training.token_lengths import token_lengths

_FEW_ROWS = 5
_SKEW = 10
_SHOWN = 200


def check_recipe(recipe: Recipe) -> dict[str, Any]:
    report = _check_labelled(recipe) if recipe.task == "classification" else _check_unlabelled(recipe)
    return report | {"advice": [*_label_advice(recipe, report), *_advice(recipe, report)]}


def _check_labelled(recipe: Recipe) -> dict[str, Any]:
    dataset = load_dataset(recipe)
    source, rows = dataset.source, dataset.source.rows
    unlabelled = int(rows.unlabelled.sum())
    return {
        "rows": len(rows),
        "columns": {"text": recipe.data.text, "label": recipe.data.label, "all": source.columns},
        "first_row": {"text": _shortened(rows[0].text), "labels": list(rows[0].labels)},
        "multi_label": source.multi_label,
        "labels": rows.label_counts(),
        "rows_with_no_label": unlabelled if source.multi_label else None,
        "rows_out_of_scope": unlabelled if recipe.data.out_of_scope and not source.multi_label else None,
        "positive_label": dataset.positive_label,
        "skipped_lines": source.skipped_lines,
        "duplicates": repeats.duplicates(rows),
        "conflicting_labels": repeats.conflicts(rows),
        **_plan(recipe, dataset, token_lengths(recipe, rows.texts)),
    }


def _check_unlabelled(recipe: Recipe) -> dict[str, Any]:
    dataset = load_text_dataset(recipe)
    rows = dataset.source
    measured = [rows.all_texts] if recipe.task == "embedding" else list(rows.columns.values())
    first = next(rows.records())
    scored = rows.similarities
    return {
        "rows": len(rows),
        "columns": columns_of(dataset.layout, recipe.task),
        "first_row": {
            role: _shortened(json.loads(value) if role == "messages" else value) for role, value in first.items()
        },
        "similarities": None if scored is None else {"lowest": float(scored.min()), "highest": float(scored.max())},
        "skipped_lines": rows.skipped_lines,
        "duplicates": repeats.duplicates(rows),
        **_plan(recipe, dataset, token_lengths(recipe, *measured)),
    }


def _shortened(value: Any) -> Any:
    """Each part that columns were joined from stays in view."""
    if isinstance(value, list):
        return [_shortened(each) for each in value]
    if isinstance(value, dict):
        return {key: _shortened(each) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    parts = value.split("\n\n")
    return "\n\n".join(part[:_SHOWN] for part in (parts if len(parts) < 6 else [*parts[:3], "…", *parts[-2:]]))


def _plan(recipe: Recipe, dataset: Dataset | TextDataset, tokens: dict[str, Any] | None) -> dict[str, Any]:
    training = recipe.training
    folds = dataset.folds if isinstance(dataset, Dataset) else [(dataset.train, dataset.validation)]
    return {
        "unused_text_columns": dataset.left_out,
        "train_rows": len(dataset.train),
        "validation_rows": len(dataset.validation),
        "validation_overlap": repeats.overlap(*folds[0]),
        "fits": len(folds) + (isinstance(dataset, Dataset) and dataset.refits),
        "base_model": recipe.base_model,
        "tokens": tokens,
        "method": training.method,
        "steps": None if training.batch_size == "auto" else total_steps(recipe, len(dataset.train)),
        "learning_rate": learning_rate(recipe, len(dataset.labels) if isinstance(dataset, Dataset) else 0),
    }


def _label_advice(recipe: Recipe, report: dict[str, Any]) -> list[str]:
    if not (counts := report.get("labels")):
        return []
    advice = []
    if few := [label for label, count in counts.items() if count < _FEW_ROWS]:
        advice.append(
            f"Under {_FEW_ROWS} rows give a label little to learn from, and too few to score it on: {list_labels(few)}."
        )
    skew = max(counts.values()) / min(counts.values())
    if skew >= _SKEW and not report["multi_label"] and recipe.training.class_weights is None:
        advice.append(
            f"The commonest label has {skew:.0f} times the rows of the rarest. "
            "If rare labels matter as much, set training.class_weights: balanced."
        )
    if report["conflicting_labels"]["rows"]:
        advice.append("Some texts have different labels on different lines. Decide on one.")
    return advice


def _advice(recipe: Recipe, report: dict[str, Any]) -> list[str]:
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
        advice.append(f"Token lengths are left out: no tokenizer.json could be had from {recipe.base_model}.")
    elif tokens["share_of_tokens_cut"] > 0.05 and (recipe.task != "generation" or "text" not in report["columns"]):
        advice.append(
            f"{tokens['share_of_tokens_cut']:.0%} of tokens would be cut. "
            "Raise training.max_length, or choose a model with a longer window."
        )
    return advice
