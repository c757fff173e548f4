"""How long and how fast to train, where the recipe leaves that open."""

import math

from tunedock.recipe import Recipe, Training

DEFAULT_MAX_LENGTH = 512
GENERATOR_MAX_LENGTH = 1024
MANY_LABELS = 20
_LEARNING_RATES = {"full": 3e-5, "head": 2e-3}
_ADAPTER_RATES = {"classification": 5e-4, "embedding": 5e-4, "generation": 2e-4}
_EPOCHS = 3
# A small file gets as many passes as make these steps, but no more than these passes. The pair that gives more counts.
_SMALL_FILES = [(100, 30)]
_SMALL_FILES_WITH_A_FITTED_HEAD = [(400, 8), (40, 30)]


def learning_rate(recipe: Recipe, labels: int = 0) -> float:
    training = recipe.training
    adapters = _ADAPTER_RATES[recipe.task] * (2 if labels > MANY_LABELS and _starts_fitted(recipe) else 1)
    return training.learning_rate or _LEARNING_RATES.get(training.method, adapters)


def steps_per_epoch(training: Training, rows: int) -> int:
    return math.ceil(rows / int(training.batch_size))


def total_steps(recipe: Recipe, rows: int) -> int:
    training = recipe.training
    if training.steps is not None:
        return training.steps
    per_epoch = steps_per_epoch(training, rows)
    if training.epochs is not None:
        return math.ceil(training.epochs * per_epoch)
    aims = _SMALL_FILES_WITH_A_FITTED_HEAD if _starts_fitted(recipe) else _SMALL_FILES
    return per_epoch * max(_EPOCHS, *(min(math.ceil(steps / per_epoch), epochs) for steps, epochs in aims))


def _starts_fitted(recipe: Recipe) -> bool:
    return recipe.task == "classification" and recipe.training.head != "transformers"
