"""A task's classes, by its name. Asking only for its data imports no torch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tunedock.tasks import get_task

if TYPE_CHECKING:
    from tunedock_training.tasks.base import Task
    from tunedock_training.tasks.data import TaskData


def data_class(task: str) -> type[TaskData[Any]]:
    kind: type[TaskData[Any]] = resolve_name(get_task(task).data_class)
    return kind


def training_class(task: str) -> type[Task[Any]]:
    kind: type[Task[Any]] = resolve_name(get_task(task).training_class)
    return kind
