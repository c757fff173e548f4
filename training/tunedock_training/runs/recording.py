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
from tunedock.tasks import get_task
from tunedock_training.evidence import verdicts
from tunedock_training.evidence.report import write_report
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.models.checkpoints import Fits, Fitted
from tunedock_training.models.methods import save_trained
from tunedock_training.tasks.base import reference_predictor

_LIBRARIES = ("tunedock", "torch", "transformers", "tokenizers", "peft", "accelerate", "numpy")


class Outcome(NamedTuple):
    recipe: Recipe
    fits: Fits
    trials: Sequence[Trial]


def record_run(bench: Workbench, outcome: Outcome, run: Run, data_digests: dict[str, str]) -> RunRecord:
    task, (recipe, fits, trials) = bench.task, outcome
    model = bench.untrained(recipe.training)
    frozen_baseline = task.frozen_baseline(model)
    baseline = task.baseline(model)
    findings = task.conclude(model, fits)
    if fits.refitted is None:
        save_rows(run.validation_file, task.data.records(task.validation))
    if unseen := task.unseen_texts(0 if fits.refitted else len(task.validation)):
        save_rows(run.unseen_file, ({"text": text} for text in unseen))
    # In float16 a step's gradient overflows now and then, and is skipped.
    history = [{key: value for key, value in each.items() if math.isfinite(value)} for each in fits.folds[0].history]
    model.manifest = reference_predictor(model).record_probes()
    record = RunRecord(
        manifest=model.manifest,
        base_source=recipe.base_model,
        recipe=_resolved(recipe, fits.final, model.manifest).model_dump(mode="json"),
        data_digests=data_digests,
        versions={name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()},
        best_step=fits.final.best["step"],
        scores=findings.scores,
        history=history,
        baseline=baseline,
        frozen_baseline=frozen_baseline,
        rows={"train": len(task.train), "validation": len(task.validation)},
        warnings=[
            *verdicts.warn_if_diverged(history),
            *task.warn_if_no_better(findings.scores, baseline),
            *findings.warnings,
        ],
        test_scores={} if bench.test is None else task.score(reference_predictor(model), bench.test)[0],
        trials=list(trials),
        trained_on_validation=fits.refitted is not None,
    )
    shutil.rmtree(run.model, ignore_errors=True)
    save_trained(model.module, bench.base, run.model)
    model.save_tokenizer_and_head(run.model)
    flush_to_disk(run.model)
    write_report(run.report_file, record, findings, refits=task.data.refits)
    record.write(run.record_file)
    return record


def _resolved(recipe: Recipe, fitted: Fitted, manifest: Manifest) -> Recipe:
    """The recipe with what it left open filled in, so that it repeats the run even after defaults change."""
    chosen = {"epochs": None, "steps": fitted.steps}
    if not get_task(recipe.task).generates:
        chosen["max_length"] = manifest.max_length
    read_as = manifest.layout.model_dump(include=set(Layout.model_fields), exclude_none=True)
    data = recipe.data.model_copy(update=read_as | {"positive_label": manifest.positive_label})
    return recipe.model_copy(update={"data": data, "training": recipe.training.model_copy(update=chosen)})
