"""Saying so when a run is bad."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tunedock.errors import UserError
from tunedock.runs import Run
from tunedock.tasks import get_task


def warn_if_diverged(history: Sequence[Mapping[str, Any]]) -> list[str]:
    losses = [entry["loss"] for entry in history if "loss" in entry]
    if not losses or min(losses[-3:]) <= 2 * losses[0]:
        return []
    return [f"Training diverged: the loss rose from {losses[0]:.3g} to {losses[-1]:.3g}. Lower training.learning_rate."]


def print_warnings(run: Run) -> None:
    for warning in run.record().warnings:
        print(f"\nWARNING: {warning}\n", file=sys.stderr)


def shortfall(run: Run, scores: Mapping[str, float]) -> str | None:
    """How `scores` miss the recipe's minimum, if they do."""
    record, short = run.record(), []
    for name, limit in record.recipe.get("minimum_score", {}).items():
        score = get_task(record.manifest.task).scores[name]
        if (value := scores.get(name, scores.get(score.same_as or name))) is None:
            short.append(f"these rows give no {name}, only {', '.join(scores)}")
        elif score.is_worse(value, limit):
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
