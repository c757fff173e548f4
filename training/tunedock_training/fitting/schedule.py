"""How long and how fast to train, where the recipe leaves that open."""

import math

from tunedock.recipe import Recipe, Training
from tunedock.tasks import get_task

_LEARNING_RATES = {"full": 3e-5, "head": 2e-3}
_EPOCHS = 3


def learning_rate(recipe: Recipe, labels: int = 0) -> float:
    training = recipe.training
    adapters = get_task(recipe.task).adapter_learning_rate(training, labels)
    return training.learning_rate or _LEARNING_RATES.get(training.method, adapters)


def steps_per_epoch(training: Training, rows: int) -> int:
    return math.ceil(rows / int(training.batch_size))


def total_steps(recipe: Recipe, rows: int, *, long_texts: bool) -> int:
    training = recipe.training
    if training.steps is not None:
        return training.steps
    per_epoch = steps_per_epoch(training, rows)
    if training.epochs is not None:
        return math.ceil(training.epochs * per_epoch)
    budgets = get_task(recipe.task).small_file_budgets(training, long_texts=long_texts)
    return per_epoch * max(_EPOCHS, *(min(math.ceil(steps / per_epoch), epochs) for steps, epochs in budgets))
