"""Turning checkpoints into a finished run: the model, its scores in float32, the report and the record."""

import math
import platform
import shutil
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from tunedock.files import flush_to_disk
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe
from tunedock.runs import Run, RunRecord, Trial, save_rows
from tunedock_serving.engine.linears import speed_up_linears
from tunedock_training.evidence import verdicts
from tunedock_training.evidence.report import write_report
from tunedock_training.fitting.checkpoints import Fits, Fitted
from tunedock_training.methods import save_trained
from tunedock_training.workbench import Workbench

_LIBRARIES = ("tunedock", "torch", "transformers", "tokenizers", "peft", "accelerate", "numpy")


class Outcome(NamedTuple):
    recipe: Recipe
    fits: Fits
    trials: Sequence[Trial]


def record_run(bench: Workbench, outcome: Outcome, run: Run, data_digests: dict[str, str]) -> RunRecord:
    task, (recipe, fits, trials) = bench.task, outcome
    predictor = bench.untrained(recipe.training)
    frozen_baseline = task.frozen_baseline(predictor)
    if recipe.task != "classification":
        speed_up_linears(predictor.model)
    baseline = task.baseline(predictor)
    scores, details = task.conclude(predictor, fits)
    if fits.refitted is None:
        save_rows(run.validation_file, task.saved_rows())
    if unseen := task.unseen_texts(0 if fits.refitted else len(task.validation)):
        save_rows(run.unseen_file, ({"text": text} for text in unseen))
    # In float16 a step's gradient overflows now and then, and is skipped.
    history = [{key: value for key, value in each.items() if math.isfinite(value)} for each in fits.folds[0].history]
    predictor.manifest = predictor.record_probes()
    record = RunRecord(
        manifest=predictor.manifest,
        base_source=recipe.base_model,
        recipe=_resolved(recipe, fits.final, predictor.manifest).model_dump(mode="json"),
        data_digests=data_digests,
        versions={name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()},
        best_step=fits.final.best["step"],
        scores=scores,
        history=history,
        baseline=baseline,
        frozen_baseline=frozen_baseline,
        rows={"train": len(task.train), "validation": len(task.validation)},
        warnings=verdicts.find_warnings(scores, baseline, history) + details.pop("warnings", []),
        test_scores={} if bench.test is None else task.score(predictor, bench.test)[0],
        trials=list(trials),
        trained_on_validation=fits.refitted is not None,
    )
    shutil.rmtree(run.model, ignore_errors=True)
    save_trained(predictor.model, bench.base, run.model)
    predictor.tokenizer.save_pretrained(run.model)
    predictor.save_extras(run.model)
    flush_to_disk(run.model)
    write_report(run.report_file, record, details | {"refits": task.refits})
    record.write(run.record_file)
    return record


def _resolved(recipe: Recipe, fitted: Fitted, manifest: Manifest) -> Recipe:
    """The recipe with what it left open filled in, so that it repeats the run even after defaults change."""
    chosen = {"epochs": None, "steps": fitted.steps}
    if recipe.task != "generation":
        chosen["max_length"] = manifest.max_length
    read_as = manifest.layout.model_dump(include=set(Layout.model_fields), exclude_none=True)
    data = recipe.data.model_copy(update=read_as | {"positive_label": manifest.positive_label})
    return recipe.model_copy(update={"data": data, "training": recipe.training.model_copy(update=chosen)})
