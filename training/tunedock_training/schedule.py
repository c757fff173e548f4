"""How long and how fast to train, where the recipe leaves that open."""

import math

from tunedock.recipe import Recipe, Training

DEFAULT_MAX_LENGTH = 512
GENERATOR_MAX_LENGTH = 1024
_LEARNING_RATES = {"full": 3e-5, "head": 2e-3}
_ADAPTER_RATES = {"classification": 5e-4, "embedding": 5e-4, "generation": 2e-4}
_EPOCHS = 3
# Three passes over a small file end before the new head has learnt anything.
_MINIMUM_STEPS = 100
_MAXIMUM_EPOCHS = 30


def learning_rate(recipe: Recipe) -> float:
    training = recipe.training
    return training.learning_rate or _LEARNING_RATES.get(training.method, _ADAPTER_RATES[recipe.task])


def steps_per_epoch(training: Training, rows: int) -> int:
    return math.ceil(rows / int(training.batch_size))


def total_steps(training: Training, rows: int) -> int:
    if training.steps is not None:
        return training.steps
    per_epoch = steps_per_epoch(training, rows)
    if training.epochs is not None:
        return math.ceil(training.epochs * per_epoch)
    return per_epoch * min(max(_EPOCHS, math.ceil(_MINIMUM_STEPS / per_epoch)), _MAXIMUM_EPOCHS)
