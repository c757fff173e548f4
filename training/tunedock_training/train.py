"""`tunedock train`: from a recipe to a finished run folder."""

import hashlib
import json
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from transformers import set_seed

from tunedock.errors import UserError
from tunedock.files import file_digest, flush_to_disk
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe
from tunedock_serving.predictors.classification import Classifier
from tunedock_serving.predictors.loading import load_tokenizer
from tunedock_training.base_model import BaseModel, fetch_base_model
from tunedock_training.data.dataset import Dataset, load_dataset
from tunedock_training.data.examples import Example
from tunedock_training.fitting import fit
from tunedock_training.methods import apply_method, save_trained
from tunedock_training.runs import Run, RunRecord, choose_run
from tunedock_training.scoring import score_rows
from tunedock_training.tasks import classification
from tunedock_training.tokenization import TokenizedRows, agree_on_padding, choose_max_length


def train_recipe(recipe: Recipe, out: Path | None) -> Run:
    """Trains, resumes, or returns the run that has already finished with the same inputs."""
    dataset = load_dataset(recipe)
    if not dataset.validation:
        raise UserError(f"{recipe.data.train} has too few different texts to hold any out. Add rows for each label.")
    base = fetch_base_model(recipe.base_model, recipe.revision)
    files = {"train": recipe.data.train, "validation": recipe.data.validation}
    data_digests = {role: file_digest(path) for role, path in files.items() if path is not None}
    fingerprint = _fingerprint(recipe, data_digests, base)
    run = choose_run(recipe.name, fingerprint, out)
    if run.finished():
        print(f"{run.folder} was already trained with this recipe and data.", file=sys.stderr)
        return run

    # Everything that can be refused is built before the folder is claimed, so a corrected recipe can use it.
    predictor = _untrained(recipe, dataset, base)
    with run.claimed(fingerprint):
        if not run.finished():
            _fit_and_record(recipe, dataset, base, predictor, run, data_digests)
    return run


def _untrained(recipe: Recipe, dataset: Dataset, base: BaseModel) -> Classifier:
    set_seed(recipe.training.seed)
    tokenizer = load_tokenizer(base.folder)
    model, new_weights = classification.new_model(base, dataset.labels)
    agree_on_padding(model, tokenizer)
    manifest = Manifest(
        name=recipe.name,
        task=recipe.task,
        labels=classification.model_labels(model.config),
        positive_label=dataset.positive_label,
        max_length=choose_max_length(model, tokenizer, recipe.training.max_length),
        layout=Layout(text=recipe.data.text, label=recipe.data.label),
        base_model=base.name,
        base_revision=base.revision,
        probes=[],
    )
    predictor = Classifier(apply_method(model, recipe.training, new_weights), tokenizer, manifest)
    predictor.record_probes()  # Refuses, before any training, an architecture that cannot be served in batches.
    return predictor


def _fit_and_record(
    recipe: Recipe, dataset: Dataset, base: BaseModel, predictor: Classifier, run: Run, data_digests: dict[str, str]
) -> None:
    model, tokenizer, manifest = predictor.model, predictor.tokenizer, predictor.manifest

    def tokenize(rows: list[Example]) -> TokenizedRows:
        targets = classification.targets(rows, manifest.labels)
        return TokenizedRows(tokenizer, [row.text for row in rows], targets, manifest.max_length)

    print(
        f"Training {recipe.name} on {len(dataset.train)} rows ({predictor.device.type}), "
        f"validating on {len(dataset.validation)}, in {run.folder}",
        file=sys.stderr,
    )
    best_step, history = fit(
        model, tokenizer, tokenize(dataset.train), tokenize(dataset.validation), recipe.training, run.checkpoints
    )
    model.eval()
    record = RunRecord(
        manifest=predictor.record_probes(),
        base_source=recipe.base_model,
        recipe=recipe.model_dump(mode="json"),
        data_digests=data_digests,
        versions={name: version(name) for name in ("tunedock", "torch", "transformers", "peft")},
        best_step=best_step,
        scores=score_rows(predictor, dataset.validation)[0],
        history=history,
    )
    shutil.rmtree(run.model, ignore_errors=True)
    save_trained(model, base, run.model)
    tokenizer.save_pretrained(run.model)
    flush_to_disk(run.model)
    run.save_validation(dataset.validation)
    record.write(run.record_file)
    shutil.rmtree(run.checkpoints)


def _fingerprint(recipe: Recipe, data_digests: dict[str, str], base: BaseModel) -> str:
    """What decides the result: contents and settings, and not where the files are."""
    settings = recipe.model_dump(
        mode="json",
        exclude_defaults=True,
        exclude={
            "base_model": True,
            "revision": True,
            "data": {"train", "validation"},
            "training": {"checkpoint_seconds"},
        },
    )
    settings.setdefault("training", {})
    return hashlib.sha256(json.dumps([settings, data_digests, base.revision], sort_keys=True).encode()).hexdigest()
