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
from tunedock.tasks import TaskName
from tunedock_serving.archive import MODEL_FOLDER, unpack
from tunedock_serving.predictors import PREDICTORS, Predictor, fastest, load_predictor
from tunedock_serving.predictors.adapters import apply_adapter
from tunedock_training.base_model import BaseModel, fetch_base_model
from tunedock_training.methods import attach_adapter
from tunedock_training.pretrained import open_published


@contextmanager
def open_model(
    source: str,
    *,
    task: TaskName | None = None,
    reference: bool = False,
    precision: str = "auto",
    prompts: Prompts | None = None,
) -> Iterator[Predictor]:
    """`source` is a run, an archive or its release file, a model folder or a hub id.

    An archive runs as it would be served, and the others in float32 on the fast path, or with `reference` as
    transformers' own model with any adapter still separate.
    """
    path, run = Path(source), Run(Path(source))
    if is_archive(path):
        with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch:
            archive = unpack(path, Path(scratch))
            yield load_predictor(archive.folder / MODEL_FOLDER, archive.manifest, precision=precision)
        return

    def load() -> Predictor:
        predictor = _open_run(run) if run.started() else _open_pretrained(source, task, prompts)
        if prompts not in (None, Prompts()) and (run.started() or not predictor.manifest.embedding):
            raise UserError("Prompts can be given only for a published embedder. For a run, set them in its recipe.")
        if task not in (None, predictor.manifest.task):
            raise UserError(f"{source} was trained for {predictor.manifest.task}. Leave out --task.")
        if not reference and not getattr(predictor.model, "is_loaded_in_4bit", False):
            merge(predictor, run)
        return predictor

    yield load() if reference else fastest(load, path, asked=precision)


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


def merge(predictor: Predictor, run: Run) -> None:
    if not isinstance(predictor.model, PeftModel):
        return
    if getattr(predictor.model, "is_loaded_in_4bit", False):
        # The adapter learnt to correct the rounded weights, so those are what it is added to, and in float.
        predictor.model = predictor.model.unload()
        predictor.model.dequantize()
        apply_adapter(predictor.model.float(), run.model)
    else:
        predictor.model = predictor.model.merge_and_unload()


def _open_run(run: Run) -> Predictor:
    manifest = run.record().manifest
    base = base_of(run).folder if has_adapter(run) else None
    predictor = PREDICTORS[manifest.task].load(run.model, manifest, weights=base)
    if base is not None:
        predictor.model = attach_adapter(predictor.model, run.model).to(predictor.device).eval()
    predictor.replay_probes()
    return predictor


def _open_pretrained(source: str, task: TaskName | None, prompts: Prompts | None) -> Predictor:
    predictor = open_published(fetch_base_model(source), task, prompts)
    predictor.manifest = predictor.record_probes()
    return predictor
