"""Opening whatever a command is given as MODEL. Runs and archives are checked against their probes."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout
from tunedock_serving.archive import MODEL_FOLDER, unpack
from tunedock_serving.predictors import PREDICTORS, load_predictor
from tunedock_serving.predictors.base import Predictor
from tunedock_serving.predictors.classification import Classifier
from tunedock_serving.predictors.loading import load_config, load_tokenizer, load_weights
from tunedock_training.base_model import fetch_base_model
from tunedock_training.data.dataset import find_positive_label
from tunedock_training.methods import ADAPTER_FILE, attach_adapter
from tunedock_training.runs import Run
from tunedock_training.tasks import classification
from tunedock_training.tokenization import agree_on_padding, choose_max_length


@contextmanager
def open_model(source: str) -> Iterator[Predictor]:
    """`source` is a run, an archive or its release file, a model folder or a hub id."""
    path = Path(source)
    if is_archive(path):
        with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch:
            archive = unpack(path, Path(scratch))
            yield load_predictor(archive.folder / MODEL_FOLDER, archive.manifest)
    elif Run(path).started():
        yield _open_run(Run(path))
    else:
        yield _open_pretrained(source)


def is_archive(path: Path) -> bool:
    return path.is_file() or path.suffix in (".mar", ".json")


def _open_run(run: Run) -> Predictor:
    record = run.record()
    manifest = record.manifest
    if not (run.model / ADAPTER_FILE).exists():
        return load_predictor(run.model, manifest)
    base = fetch_base_model(record.base_source, manifest.base_revision)
    if base.revision != manifest.base_revision:
        raise UserError(f"The base model in {base.folder} has changed since {run.folder} was trained. Restore it.")
    kind = PREDICTORS[manifest.task]
    model, _ = load_weights(kind.model_class, base.folder, config=load_config(run.model))
    predictor = kind(attach_adapter(model, run.model), load_tokenizer(run.model), manifest)
    predictor.replay_probes()
    return predictor


def _open_pretrained(source: str) -> Predictor:
    base = fetch_base_model(source)
    model, tokenizer = classification.pretrained_model(base), load_tokenizer(base.folder)
    agree_on_padding(model, tokenizer)
    labels = classification.model_labels(model.config)
    words = re.sub(r"[^a-z0-9]+", "-", base.name.rpartition("/")[2].lower())
    manifest = Manifest(
        name=words.lstrip("-0123456789")[:40].rstrip("-") or "model",
        task="classification",
        labels=labels,
        positive_label=find_positive_label(labels, None),
        max_length=choose_max_length(model, tokenizer, None),
        layout=Layout(),
        base_model=base.name,
        base_revision=base.revision,
        probes=[],
    )
    predictor = Classifier(model, tokenizer, manifest)
    predictor.manifest = predictor.record_probes()
    return predictor
