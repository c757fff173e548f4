"""`tunedock train`: from a recipe to a finished run folder."""

import hashlib
import json
import platform
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from transformers import set_seed

from tunedock.errors import UserError
from tunedock.files import flush_to_disk
from tunedock.manifest import Manifest
from tunedock.recipe import Recipe
from tunedock_serving.predictors.classification import Classifier
from tunedock_serving.predictors.loading import load_tokenizer
from tunedock_training.base_model import BaseModel, fetch_base_model
from tunedock_training.data import repeats
from tunedock_training.data.dataset import Dataset, load_dataset
from tunedock_training.data.examples import LabelledRows
from tunedock_training.data.sources import find_source
from tunedock_training.evidence import metrics, verdicts
from tunedock_training.evidence.report import Answers, write_report
from tunedock_training.evidence.thresholds import tune_thresholds
from tunedock_training.fitting import fit
from tunedock_training.methods import apply_method, save_trained
from tunedock_training.runs import Run, RunRecord, choose_run
from tunedock_training.schedule import learning_rate, total_steps
from tunedock_training.scoring import run_texts, score_outputs
from tunedock_training.tasks import classification
from tunedock_training.tokenization import TokenizedRows, agree_on_padding, choose_max_length

_LIBRARIES = ("tunedock", "torch", "transformers", "tokenizers", "peft", "accelerate", "numpy")


def train_recipe(recipe: Recipe, out: Path | None) -> Run:
    """Trains, resumes, or returns the run that has already finished with the same inputs."""
    dataset = load_dataset(recipe)
    if not dataset.validation:
        raise UserError(f"{recipe.data.train} has too few different texts to hold any out. Add rows for each label.")
    base = fetch_base_model(recipe.base_model, recipe.revision)
    files = {"train": recipe.data.train, "validation": recipe.data.validation}
    data_digests = {role: find_source(path).digest() for role, path in files.items() if path is not None}
    fingerprint = _fingerprint(recipe, data_digests, base)
    if leaked := repeats.overlap(dataset.train, dataset.validation)["rows"]:
        print(f"{leaked} validation texts are also trained on, which flatters the scores.", file=sys.stderr)
    run = choose_run(recipe.name, fingerprint, out)
    if run.finished():
        print(f"{run.folder} was already trained with this recipe and data.", file=sys.stderr)
        _record_minimum(run, recipe)
    else:
        # Everything that can be refused is built before the folder is claimed, so a corrected recipe can use it.
        predictor = _untrained(recipe, dataset, base)
        with run.claimed(fingerprint):
            if not run.finished():
                _fit_and_record(recipe, dataset, base, predictor, run, data_digests)
    verdicts.print_warnings(run)
    if problem := verdicts.shortfall(run, run.record().scores):
        print(f"\nWARNING: {problem} `tunedock package` will refuse it.\n", file=sys.stderr)
    return run


def _record_minimum(run: Run, recipe: Recipe) -> None:
    """The minimum score has no effect on the weights, so changing it needs no new run."""
    record = run.record()
    if record.recipe.get("minimum_score", {}) != recipe.minimum_score:
        changed = record.recipe | {"minimum_score": recipe.minimum_score}
        record.model_copy(update={"recipe": changed}).write(run.record_file)


def _untrained(recipe: Recipe, dataset: Dataset, base: BaseModel) -> Classifier:
    set_seed(recipe.training.seed)
    tokenizer = load_tokenizer(base.folder)
    model, new_weights = classification.new_model(base, dataset)
    agree_on_padding(model, tokenizer)
    manifest = Manifest(
        name=recipe.name,
        task=recipe.task,
        labels=classification.model_labels(model.config),
        positive_label=dataset.positive_label,
        thresholds=[0.5] * len(dataset.labels) if dataset.source.multi_label else None,
        max_length=choose_max_length(model, tokenizer, recipe.training.max_length),
        layout=dataset.layout,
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
    objective = classification.Objective(dataset, manifest.labels, recipe.training.class_weights)
    validation, multi_label = dataset.validation, dataset.source.multi_label

    def tokenize(rows: LabelledRows) -> TokenizedRows:
        return TokenizedRows(tokenizer, rows.texts, objective.targets(rows), manifest.max_length)

    print(
        f"Training {recipe.name} on {len(dataset.train)} rows ({predictor.device.type}), "
        f"validating on {len(dataset.validation)}, in {run.folder}",
        file=sys.stderr,
    )
    best_step, history = fit(
        model, tokenizer, objective, tokenize(dataset.train), tokenize(validation), recipe.training, run.checkpoints
    )
    model.eval()
    predictor.manifest = predictor.record_probes()
    outputs = run_texts(predictor, validation.texts)
    if multi_label:
        thresholds = tune_thresholds(metrics.true_marks(validation, manifest.labels), outputs)
        predictor.manifest = predictor.manifest.model_copy(update={"thresholds": thresholds})
    scores = score_outputs(predictor, validation, outputs)
    baseline = metrics.majority_scores(dataset.train, validation, manifest.labels, multi_label=multi_label)
    record = RunRecord(
        manifest=predictor.manifest,
        base_source=recipe.base_model,
        recipe=_resolved(recipe, len(dataset.train), predictor.manifest).model_dump(mode="json"),
        data_digests=data_digests,
        versions={name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()},
        best_step=best_step,
        scores=scores,
        history=history,
        baseline=baseline,
        rows={"train": len(dataset.train), "validation": len(validation)},
        warnings=verdicts.find_warnings(scores, baseline, history),
    )
    shutil.rmtree(run.model, ignore_errors=True)
    save_trained(model, base, run.model)
    tokenizer.save_pretrained(run.model)
    flush_to_disk(run.model)
    run.save_validation(validation, multi_label=multi_label)
    write_report(run.report_file, record, Answers(validation, outputs, predictor.decide(outputs)))
    record.write(run.record_file)
    shutil.rmtree(run.checkpoints)


def _resolved(recipe: Recipe, rows: int, manifest: Manifest) -> Recipe:
    """The recipe with what it left open filled in, so that it repeats the run even after defaults change."""
    training = recipe.training
    chosen = {
        "epochs": None,
        "steps": total_steps(training, rows),
        "learning_rate": learning_rate(training),
        "max_length": manifest.max_length,
    }
    read_as = {"multi_label": manifest.layout.multi_label, "positive_label": manifest.positive_label}
    return recipe.model_copy(
        update={
            "revision": None if Path(recipe.base_model).is_dir() else manifest.base_revision,
            "data": recipe.data.model_copy(update=read_as),
            "training": training.model_copy(update=chosen),
        }
    )


def _fingerprint(recipe: Recipe, data_digests: dict[str, str], base: BaseModel) -> str:
    """What decides the result: contents and settings, and not where the files are."""
    settings = recipe.model_dump(
        mode="json",
        exclude_defaults=True,
        exclude={
            "base_model": True,
            "revision": True,
            "minimum_score": True,
            "data": {"train", "validation"},
            "training": {"checkpoint_seconds"},
        },
    )
    settings.setdefault("training", {})
    if recipe.data.validation is None:
        # A run that was split in another way would resume with some of its training rows held out.
        settings["split"] = "by hash"
    return hashlib.sha256(json.dumps([settings, data_digests, base.revision], sort_keys=True).encode()).hexdigest()
