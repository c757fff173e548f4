"""Saying so when a run is bad."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tunedock.errors import UserError
from tunedock.runs import Run


def find_warnings(
    scores: Mapping[str, float], baseline: Mapping[str, float], history: Sequence[Mapping[str, Any]]
) -> list[str]:
    warnings = []
    losses = [entry["loss"] for entry in history if "loss" in entry]
    if losses and min(losses[-3:]) > 2 * losses[0]:
        warnings.append(
            f"Training diverged: the loss rose from {losses[0]:.3g} to {losses[-1]:.3g}. Lower training.learning_rate."
        )
    if "accuracy" not in scores:
        name = next(iter(scores))
        if not _is_worse(name, baseline[name], scores[name]):
            warnings.append(
                f"This model does no better than its base model: its {name} is {scores[name]:.3f} against "
                f"{baseline[name]:.3f}. Check the columns, add rows, or lower training.learning_rate."
            )
        return warnings
    # Guessing at random beats the majority class on macro F1, so the overall score is what shows any learning.
    overall = "micro_f1" if "micro_f1" in scores else "accuracy"
    if scores[overall] <= baseline[overall]:
        warnings.append(
            f"This model does no better than always giving the commonest answer: its {overall} is "
            f"{scores[overall]:.3f} against {baseline[overall]:.3f} (macro_f1 {scores['macro_f1']:.3f} against "
            f"{baseline['macro_f1']:.3f}). Check the columns and labels, add rows, train for longer, or change "
            "training.learning_rate."
        )
    return warnings


def print_warnings(run: Run) -> None:
    for warning in run.record().warnings:
        print(f"\nWARNING: {warning}\n", file=sys.stderr)


def shortfall(run: Run, scores: Mapping[str, float]) -> str | None:
    """How `scores` miss the recipe's minimum, if they do."""
    # With one label for each text, micro F1 is accuracy.
    known = {"micro_f1": scores.get("accuracy"), **scores}
    short = []
    for name, limit in run.record().recipe.get("minimum_score", {}).items():
        if (value := known.get(name)) is None:
            short.append(f"these rows give no {name}, only {', '.join(scores)}")
        elif _is_worse(name, value, limit):
            short.append(f"{name} is {value:.4f}, {'above' if value > limit else 'below'} {limit:g}")
    return f"The model misses the recipe's minimum_score: {'; '.join(short)}." if short else None


def refuse_below_minimum(run: Run, scores: Mapping[str, float]) -> None:
    """For `package`. A model that is no run has no recipe, and so no minimum."""
    if not run.started():
        return
    print_warnings(run)
    if problem := shortfall(run, scores or run.record().scores):
        raise UserError(
            f"{problem} Nothing was written. Improve the model, or lower minimum_score and run `tunedock train` "
            "again, which records the new minimum without training."
        )


def _is_worse(name: str, value: float, other: float) -> bool:
    return value > other if name == "perplexity" else value < other
