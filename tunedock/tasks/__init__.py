"""The registry of tasks. Code outside a task asks it what to do, and never tests its name."""

from functools import cache
from importlib.metadata import entry_points
from typing import Annotated

from pydantic import AfterValidator

from tunedock.tasks.base import Score, TaskSpec
from tunedock.tasks.classification import Classification
from tunedock.tasks.embedding import Embedding
from tunedock.tasks.generation import Generation

__all__ = ["BUILT_IN", "DEFAULT_TASK", "Score", "TaskName", "TaskSpec", "all_tasks", "check_task", "get_task"]

BUILT_IN: dict[str, TaskSpec] = {task.name: task for task in (Classification(), Embedding(), Generation())}
DEFAULT_TASK = Classification.name


@cache
def all_tasks() -> dict[str, TaskSpec]:
    """Also those that other packages declare in the entry point group `tunedock.tasks`."""
    installed = (point.load()() for point in entry_points(group="tunedock.tasks"))
    return BUILT_IN | {task.name: task for task in installed if task.name not in BUILT_IN}


def get_task(name: str) -> TaskSpec:
    """Installed packages are searched only for a name that is not built in, since that takes a moment."""
    if task := BUILT_IN.get(name) or all_tasks().get(name):
        return task
    raise ValueError(f"there is no task {name!r:.80}; use one of {', '.join(all_tasks())}")


def check_task(name: str) -> str:
    return get_task(name).name


TaskName = Annotated[str, AfterValidator(check_task)]
