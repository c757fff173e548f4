"""How long and how fast to train, where the recipe leaves that open."""

import math

from tunedock.recipe import Training

DEFAULT_MAX_LENGTH = 512
_LEARNING_RATES = {"lora": 5e-4, "full": 3e-5, "head": 2e-3}
_EPOCHS = 3
# Three passes over a small file end before the new head has learnt anything.
_MINIMUM_STEPS = 100
_MAXIMUM_EPOCHS = 30


def learning_rate(training: Training) -> float:
    return _LEARNING_RATES[training.method] if training.learning_rate is None else training.learning_rate


def total_steps(training: Training, rows: int) -> int:
    if training.steps is not None:
        return training.steps
    per_epoch = math.ceil(rows / training.batch_size)
    if training.epochs is not None:
        return math.ceil(training.epochs * per_epoch)
    return per_epoch * min(max(_EPOCHS, math.ceil(_MINIMUM_STEPS / per_epoch)), _MAXIMUM_EPOCHS)
