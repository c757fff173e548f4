"""Opening whatever a command is given as MODEL. Runs and archives are checked against their probes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peft import PeftModel

from tunedock.errors import UserError
from tunedock.model_folder import ADAPTER_WEIGHTS
from tunedock.recipe import Prompts
from tunedock.runs import Run
from tunedock.tasks import DEFAULT_TASK, all_tasks, get_task
from tunedock_serving.archive import MODEL_FOLDER, unpack
from tunedock_serving.engine.stored_weights import is_large
from tunedock_serving.predictors import Model, Predictor, fastest, load_predictor, predictor_class
from tunedock_training.models.base_model import BaseModel, fetch_base_model
from tunedock_training.models.methods import attach_adapter
from tunedock_training.models.published import refuse_separate_heads
from tunedock_training.tasks.base import reference_predictor
from tunedock_training.tasks.registry import training_class


@contextmanager
def open_predictor(source: str, *, precision: str = "auto") -> Iterator[Predictor]:
    """`source` is an archive or its release file, which runs as it would be served, or what `load_model` takes."""
    path = Path(source)
    if not is_archive(path):
        yield fastest(_merged(source), path, asked=precision)
        return
    with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch:
        archive = unpack(path, Path(scratch))
        yield load_predictor(archive.folder / MODEL_FOLDER, archive.manifest, precision=precision)


def load_model(source: str, *, task: str | None = None, prompts: Prompts | None = None) -> Model:
    """`source` is a run, a model folder or a hub id. A run's adapter is still separate."""
    run = Run(Path(source))
    model = _load_run(run) if run.started() else _load_published(source, task, prompts)
    if prompts not in (None, Prompts()) and (run.started() or "prompts" not in get_task(model.manifest.task).keys):
        raise UserError("Prompts can be given only for a published embedder. For a run, set them in its recipe.")
    if task not in (None, model.manifest.task):
        raise UserError(f"{source} was trained for {model.manifest.task}. Leave out --task.")
    return model


def is_archive(path: Path) -> bool:
    return path.is_file() or path.suffix in (".mar", ".json")


def has_adapter(run: Run) -> bool:
    return run.started() and (run.model / ADAPTER_WEIGHTS).exists()


def base_of(run: Run) -> BaseModel:
    record = run.record()
    base = fetch_base_model(record.base_source, record.manifest.base_revision)
    if record.manifest.base_revision not in (base.revision, record.format < 3 and base.shallow_revision):
        raise UserError(f"The base model in {base.folder} has changed since {run.folder} was trained. Restore it.")
    return base


def _merged(source: str) -> Model:
    """An adapter stays separate where the sum would have to be rounded."""
    model = load_model(source)
    if isinstance(model.module, PeftModel) and not (model.is_4bit or is_large(model.module)):
        model.module = model.module.merge_and_unload()
    return model


def _load_run(run: Run) -> Model:
    manifest = run.record().manifest
    base = base_of(run).folder if has_adapter(run) else None
    model = predictor_class(manifest).load(run.model, manifest, weights=base)
    if base is not None:
        device = str(model.device)
        model.module = attach_adapter(model.module, run.model).eval()
        model.to(device)
    reference_predictor(model).replay_probes()
    return model


def _load_published(source: str, task: str | None, prompts: Prompts | None) -> Model:
    base = fetch_base_model(source)
    if task is None:
        refuse_separate_heads(base)
        task = next((name for name in all_tasks() if training_class(name).recognises(base)), DEFAULT_TASK)
    model = training_class(task).open_published(base, prompts)
    model.manifest = reference_predictor(model).record_probes()
    return model
