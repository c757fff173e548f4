"""The tasks, by the names that recipes and manifests use."""

from typing import Any

from tunedock_training.tasks.base import Task
from tunedock_training.tasks.classification.task import Classification
from tunedock_training.tasks.embedding import Embedding
from tunedock_training.tasks.generation import Generation

TASKS: dict[str, type[Task[Any]]] = {"classification": Classification, "embedding": Embedding, "generation": Generation}
