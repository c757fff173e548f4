"""`tunedock train` and `tunedock tune`: from a recipe to a finished run folder."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.recipe import Recipe, Training
from tunedock.runs import Run, Trial
from tunedock_serving.predictors.storage import precision_name
from tunedock_training.data.sources import find_source
from tunedock_training.data.survey import left_out_advice
from tunedock_training.evidence import verdicts
from tunedock_training.fitting.memory import explaining_lack_of_memory
from tunedock_training.fitting.schedule import learning_rate
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.launch import devices, workers
from tunedock_training.launch.job import Job
from tunedock_training.models.precision import choose_precision
from tunedock_training.runs.claiming import choose_run, claimed
from tunedock_training.runs.recording import Outcome, record_run
from tunedock_training.runs.tracking import Tracker


@explaining_lack_of_memory()
def train_recipe(recipe: Recipe, out: Path | None, *, search: bool = False) -> Run:
    """Trains, resumes, or returns the run that has already finished with the same inputs."""
    if search and workers.under_torchrun():
        raise UserError("`tune` starts its own processes. Run it without torchrun.")
    recipe = devices.with_strategy(recipe)
    bench = Workbench(recipe)
    data_digests = {role: find_source(path).digest() for role, path in recipe.data.files().items()}
    fingerprint = _fingerprint(bench, data_digests, search)
    if bench.task.data.left_out:
        print(left_out_advice(bench.task.data.left_out), file=sys.stderr)
    run = choose_run(recipe.name, fingerprint, out)
    if run.finished():
        print(f"{run.folder} was already trained with this recipe and data.", file=sys.stderr)
        _record_changes(run, recipe)
    else:
        # Everything that can be refused is tried before the folder is claimed, so a corrected recipe can use it.
        training = bench.settle(recipe.training, devices.device_count(recipe.training))
        with claimed(run, fingerprint):
            if not run.finished():
                _train(bench, _pinned(bench, training, run), run, data_digests, search)
    # Also those of a process that was killed just after it finished.
    shutil.rmtree(run.checkpoints, ignore_errors=True)
    workers.join_torchrun()
    verdicts.print_warnings(run)
    if problem := verdicts.shortfall(run, run.record().scores):
        print(f"\nWARNING: {problem} `tunedock package` will refuse it.\n", file=sys.stderr)
    return run


def _train(bench: Workbench, recipe: Recipe, run: Run, data_digests: dict[str, str], search: bool) -> None:
    precision = precision_name(choose_precision(recipe.training))
    print(
        f"Training {recipe.name} on {len(bench.task.train)} rows in {precision}, "
        f"validating on {len(bench.task.validation)}, in {run.folder}",
        file=sys.stderr,
    )
    folder = run.checkpoints.resolve()
    tracker = Tracker.start(run.folder.resolve().name, recipe, folder / "mlflow")
    with tracker.running():
        job = Job(recipe, folder, tracker)
        trials: list[Trial] = []
        if search:
            from tunedock_training.launch.search import search_settings

            job, trials = search_settings(bench, job)
        refit = bench.task.data.refits or (search and recipe.search.train_on_validation)
        outcome = Outcome(job.recipe, devices.launch_all(bench, job, refit=refit), trials)
        record = record_run(bench, outcome, run, data_digests)
        scores = {"validation": record.scores, "test": record.test_scores}
        final = {f"{rows}_{name}": value for rows, each in scores.items() for name, value in each.items()}
        tracker.log([final | {"step": record.best_step}], {"data": data_digests, "base_revision": bench.base.revision})


def _pinned(bench: Workbench, training: Training, run: Run) -> Recipe:
    """The recipe as every worker, and a resumed run on any other machine, has to see it."""
    recipe, base, settled = bench.task.recipe, bench.base, run.checkpoints / "settled.json"
    if not settled.exists():
        with replacing(settled) as partial:
            partial.write_text(training.model_dump_json(include={"batch_size", "gradient_accumulation", "precision"}))
    rate = learning_rate(recipe, len(bench.task.data.labels))
    training = training.with_values(json.loads(settled.read_bytes()) | {"learning_rate": rate})
    revision = None if Path(recipe.base_model).is_dir() else base.revision
    return recipe.model_copy(update={"training": training, "revision": revision})


def _record_changes(run: Run, recipe: Recipe) -> None:
    """The minimum score and the sampling defaults have no effect on the weights, so changing them needs no new run."""
    record = run.record()
    manifest, changes = record.manifest, dict[str, object]()
    if record.recipe.get("minimum_score", {}) != recipe.minimum_score:
        changes["minimum_score"] = recipe.minimum_score
    if manifest.generation and manifest.generation.sampling != (sampling := recipe.generation.sampling):
        changes["generation"] = recipe.generation.model_dump(mode="json")
        manifest = manifest.model_copy(
            update={"generation": manifest.generation.model_copy(update={"sampling": sampling})}
        )
    if changes:
        record.model_copy(update={"recipe": record.recipe | changes, "manifest": manifest}).write(run.record_file)


def _fingerprint(bench: Workbench, data_digests: dict[str, str], search: bool) -> str:
    """What decides the result: contents and settings, and not where the files are."""
    recipe, base = bench.task.recipe, bench.base
    settings = recipe.model_dump(
        mode="json",
        exclude_defaults=True,
        exclude={
            "base_model": True,
            "revision": True,
            "minimum_score": True,
            "search": True,
            "generation": True,
            "data": {"train", "validation", "test"},
            "training": {"checkpoint_seconds", "gradient_checkpointing"},
        },
    )
    settings.setdefault("training", {})
    settings |= bench.task.data.fingerprint()
    # Raised whenever the same settings come to train another model, which must not resume or stand in for a run.
    settings["method_version"] = 2
    if search:
        settings["search"] = recipe.search.model_dump(mode="json", exclude_defaults=True, exclude={"parallel"})
    return hashlib.sha256(json.dumps([settings, data_digests, base.revision], sort_keys=True).encode()).hexdigest()
