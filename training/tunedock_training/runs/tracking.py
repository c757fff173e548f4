"""Logging to MLflow, when MLFLOW_TRACKING_URI is set. Only settings, hashes and numbers are sent, and never a text."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.recipe import Recipe
from tunedock_training.models.checkpoints import RECENCY_BONUS, SELECTION_METRIC

_URI = "MLFLOW_TRACKING_URI"
_PARENT_TAG = "mlflow.parentRunId"


@dataclass(frozen=True)
class Tracker:
    """One MLflow run, or none."""

    run_id: str | None = None

    @classmethod
    def start(cls, name: str, recipe: Recipe, id_file: Path, parent: Tracker | None = None) -> Self:
        """A resumed run finds its id in `id_file`. A server that cannot be reached stops a run before it starts."""
        if not os.environ.get(_URI):
            return cls()
        client = _client()
        from mlflow.exceptions import MlflowException

        try:
            if id_file.exists():
                client.update_run(id_file.read_text(), "RUNNING")
                return cls(id_file.read_text())
            experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or recipe.name
            found = client.get_experiment_by_name(experiment)
            tags = {_PARENT_TAG: parent.run_id} if parent else {}
            experiment_id = found.experiment_id if found else client.create_experiment(experiment)
            run_id = client.create_run(experiment_id, tags=tags, run_name=name).info.run_id
            settings = recipe.model_dump(mode="json", include={"task", "base_model", "training"}, exclude_none=True)
            client.log_batch(run_id, params=[_entities().Param(key, str(value)) for key, value in _flat(settings)])
        except MlflowException as error:
            if parent:
                _warn(error)
                return cls()
            raise UserError(f"Cannot log to MLflow: {str(error)[:300]} Correct {_URI}, or unset it.") from None
        with replacing(id_file) as partial:
            partial.write_text(run_id)
        return cls(run_id)

    def log(self, entries: list[dict[str, Any]], tags: Mapping[str, object] | None = None) -> None:
        """Each entry has numbers by name, and their `step`."""
        if self.run_id is None:
            return
        with _forgiving() as client:
            now = int(time.time() * 1000)
            metrics = [
                _entities().Metric(name, value, now, entry["step"])
                for entry in entries
                for name, value in entry.items()
                if name not in ("step", SELECTION_METRIC, RECENCY_BONUS)
            ]
            client.log_batch(
                self.run_id, metrics, tags=[_entities().RunTag(key, str(value)) for key, value in _flat(tags or {})]
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        status = "FAILED"
        try:
            yield
            status = "FINISHED"
        finally:
            if self.run_id is not None:
                with _forgiving() as client:
                    client.set_terminated(self.run_id, status)

    def callbacks(self) -> list[TrainerCallback]:
        return [] if self.run_id is None else [_Logging(self)]


class _Logging(TrainerCallback):
    """Sends the log with each checkpoint, so that a resumed run repeats none of it."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._sent = len(state.log_history)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.is_world_process_zero:
            self._tracker.log(state.log_history[self._sent :])
        self._sent = len(state.log_history)


def _client() -> Any:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")
    # Its own defaults wait for minutes on a server that is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    from mlflow.client import MlflowClient
    from mlflow.exceptions import MlflowException

    try:
        return MlflowClient(os.environ[_URI])
    except MlflowException as error:
        raise UserError(
            f"MLflow cannot use {_URI}: {str(error).strip()[:300]} Azure ML needs the package azureml-mlflow."
        ) from None


def _entities() -> Any:
    return import_module("mlflow.entities")


@contextmanager
def _forgiving() -> Iterator[Any]:
    """Once it has begun, training is worth more than its log."""
    client = _client()
    from mlflow.exceptions import MlflowException

    try:
        yield client
    except MlflowException as error:
        _warn(error)


def _warn(error: Exception) -> None:
    print(f"Could not log to MLflow, and training goes on: {str(error)[:200]}", file=sys.stderr)


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, dict) and key != "class_weights":
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
