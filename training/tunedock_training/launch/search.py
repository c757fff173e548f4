"""A search over training settings with Optuna, which survives being killed."""

import hashlib
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
import torch
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tunedock.errors import UserError
from tunedock.recipe import Range, Recipe, Space
from tunedock.runs import Trial
from tunedock_serving.machine import this_machine
from tunedock_training.fitting.progress import DivergedError, validation_scores
from tunedock_training.fitting.schedule import learning_rate
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.launch.devices import launch, run_processes
from tunedock_training.launch.job import Job
from tunedock_training.models.checkpoints import SELECTION_METRIC, Fitted
from tunedock_training.runs.tracking import Tracker

_WHOLE_NUMBERS = ("batch_size", "freeze_layers", "lora.rank", "lora.alpha")
_ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
_RANDOM_TRIALS = 4

optuna.logging.set_verbosity(optuna.logging.ERROR)


def search_settings(bench: Workbench, job: Job) -> tuple[Job, list[Trial]]:
    """The best trial's job, which is done, and all trials, the best first."""
    search, study = job.recipe.search, _study(job)
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
        study.enqueue_trial(trial.system_attrs.get("fixed_params", {}) | trial.params)
    if not study.trials:
        study.enqueue_trial(_own_settings(job.recipe))
    if search.parallel == 1:
        _run_trials(bench, job)
    elif failure := run_processes(_worker, search.parallel, job):
        raise UserError(f"A trial failed ({failure}). Run the same command again to resume.")

    ended = sorted(_study(job).get_trials(states=_ENDED), key=_standing, reverse=True)
    if ended[0].state != TrialState.COMPLETE:
        raise UserError("Every trial diverged. Lower the learning rates in search.space.")
    best = _trial_job(job, ended[0].params)
    trials = [Trial(number=at.user_attrs.pop("place"), settings=at.params, **at.user_attrs) for at in ended]
    return best, trials


def search_space(recipe: Recipe) -> Space:
    if recipe.search.space:
        return recipe.search.space
    rate = learning_rate(recipe)
    space: Space = {"learning_rate": Range(low=rate / 4, high=rate * 4, log=True), "weight_decay": [0, 0.01, 0.1]}
    if recipe.training.method.endswith("lora"):
        space |= {"lora.rank": [8, 16, 32], "lora.dropout": [0, 0.1]}
    return space


def _own_settings(recipe: Recipe) -> dict[str, float]:
    """The recipe's values are tried first, where the space allows them."""
    settings = recipe.training.model_dump()
    settings |= {f"lora.{key}": value for key, value in settings["lora"].items()}
    return {
        key: value
        for key, values in search_space(recipe).items()
        if (value := settings[key]) is not None
        and (values.low <= value <= values.high if isinstance(values, Range) else value in values)
    }


def _study(job: Job, seed: int = 0) -> optuna.Study:
    journal = job.folder / "search.log"
    # Optuna's own lock is a file, which a killed process would leave in the way.
    lock: Any = FileLock(journal.with_suffix(".lock"))
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(journal), lock)),
        study_name="search",
        direction="maximize",
        load_if_exists=True,
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed % 2**32),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
    )


def _worker(rank: int, job: Job) -> None:
    torch.set_num_threads(max(1, this_machine().cores // job.recipe.search.parallel))
    if torch.cuda.is_available():
        # Trainer takes the first GPU unless this names another.
        os.environ["ACCELERATE_TORCH_DEVICE"] = f"cuda:{rank % torch.cuda.device_count()}"
        torch.cuda.set_device(rank % torch.cuda.device_count())
    _run_trials(Workbench(job.recipe), job)


def _run_trials(bench: Workbench, job: Job) -> None:
    total, turn = job.recipe.search.trials, FileLock(job.folder / "turn.lock")
    while True:
        with turn:
            begun = len(_study(job).get_trials(states=[*_ENDED, TrialState.RUNNING]))
            if begun >= total:
                return
            # Seeded by its place, a trial's settings are the same whether or not the search was interrupted.
            study = _study(job, seed=job.recipe.training.seed * 1000 + begun)
            trial = study.ask()
            settings = {key: _suggest(trial, key, values) for key, values in search_space(job.recipe).items()}
        described = ", ".join(f"{key} {value:.3g}" for key, value in settings.items())
        print(f"Trial {begun + 1} of {total}: {described}", file=sys.stderr)
        trial.set_user_attr("place", begun + 1)
        _run_trial(bench, job, study, trial, begun + 1)
        with turn:
            _keep_only_the_best(job, study)


def _run_trial(bench: Workbench, search: Job, study: optuna.Study, trial: optuna.Trial, place: int) -> None:
    same = [each for each in study.get_trials(states=_ENDED) if each.params == trial.params]
    if same:
        for key in ("outcome", "steps", "scores"):
            trial.set_user_attr(key, same[0].user_attrs[key])
        study.tell(trial, same[0].value if same[0].state == TrialState.COMPLETE else None, same[0].state)
        return
    job = _trial_job(search, trial.params)
    job.folder.mkdir(exist_ok=True)
    # Two workers may draw the same settings at once. The second then finds the work done.
    with FileLock(f"{job.folder}.lock"):
        job = replace(job, tracker=Tracker.start(f"trial {place}", job.recipe, job.folder / "mlflow", search.tracker))
        with job.tracker.running():
            try:
                launch(bench, job, [_Pruning(trial)] if search.recipe.search.prune else [])
                outcome = "complete"
            except optuna.TrialPruned:
                outcome = "pruned"
            except DivergedError:
                outcome = "diverged"
            job.tracker.log([], {"outcome": outcome})
        fitted = Fitted.read(job.folder)
        facts = {"outcome": outcome, "steps": fitted.step if fitted else 0}
        for key, value in (facts | {"scores": validation_scores(fitted.best) if fitted else {}}).items():
            trial.set_user_attr(key, value)
        if fitted and outcome == "complete":
            study.tell(trial, fitted.best[SELECTION_METRIC])
        else:
            study.tell(trial, state=TrialState.PRUNED)
    print(f"Trial {place} is {outcome}." if outcome != "diverged" else f"Trial {place} diverged.", file=sys.stderr)


def _suggest(trial: optuna.Trial, key: str, values: Range | list[float]) -> float:
    if not isinstance(values, Range):
        return trial.suggest_categorical(key, values)
    if key in _WHOLE_NUMBERS:
        return trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
    return trial.suggest_float(key, values.low, values.high, log=values.log)


def _trial_job(search: Job, settings: dict[str, float]) -> Job:
    recipe = search.recipe.model_copy(update={"training": search.recipe.training.with_values(settings)})
    return Job(recipe, _folder(search, settings), Tracker(), is_trial=True)


def _folder(search: Job, settings: dict[str, float]) -> Path:
    """Named by its settings, so that an interrupted trial finds its checkpoint."""
    exact = json.dumps({key: float(value) for key, value in settings.items()}, sort_keys=True)
    return search.folder / f"trial-{hashlib.sha256(exact.encode()).hexdigest()[:12]}"


def _standing(trial: FrozenTrial) -> tuple[bool, float, int]:
    return trial.state == TrialState.COMPLETE, -float("inf") if trial.value is None else trial.value, -trial.number


def _keep_only_the_best(job: Job, study: optuna.Study) -> None:
    ended = study.get_trials(states=_ENDED)
    needed = [max(ended, key=_standing), *study.get_trials(states=[TrialState.RUNNING])]
    for folder in {_folder(job, each.params) for each in ended} - {_folder(job, each.params) for each in needed}:
        shutil.rmtree(folder, ignore_errors=True)


class _Pruning(TrainerCallback):
    def __init__(self, trial: optuna.Trial) -> None:
        self._trial = trial

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        checks = [entry for entry in state.log_history if SELECTION_METRIC in entry]
        if checks and checks[-1]["step"] == state.global_step < state.max_steps:
            self._trial.report(checks[-1][SELECTION_METRIC], len(checks))
            # A search must end with at least one whole training.
            if self._trial.should_prune() and self._trial.study.get_trials(states=[TrialState.COMPLETE]):
                raise optuna.TrialPruned
