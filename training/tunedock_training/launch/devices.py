"""Starting one fit where its strategy says: in this process, in several on this machine, under torchrun or on Ray."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import torch
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, start_processes
from transformers import TrainerCallback

from tunedock.errors import UserError
from tunedock.recipe import Recipe, Training
from tunedock_serving.machine import this_machine
from tunedock_training.fitting.checkpoints import remove_unfinished
from tunedock_training.fitting.memory import free_memory
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.launch.job import Job
from tunedock_training.launch.ray_cluster import on_ray
from tunedock_training.launch.workers import (
    REFUSALS,
    RESTARTS,
    join,
    join_torchrun,
    raise_refusal,
    under_torchrun,
    work,
)
from tunedock_training.models.checkpoints import Fits, Fitted, has_steps_left
from tunedock_training.runs.tracking import Tracker


def with_strategy(recipe: Recipe) -> Recipe:
    """Under torchrun, `single` means DDP. A strategy whose library is missing is refused."""
    strategy, extra = recipe.training.strategy, recipe.training.extra
    if extra and not find_spec(extra):
        raise UserError(
            f"training.strategy {strategy} needs the package {extra!r}. "
            f"In tunedock's folder, run: pip install -c constraints.txt '.[{extra}]'"
        )
    if strategy == "ray" and not os.environ.get("RAY_ADDRESS"):
        raise UserError("training.strategy ray needs a cluster. Name it in RAY_ADDRESS, or on one machine use ddp.")
    if not under_torchrun():
        return recipe
    if strategy == "ray":
        raise UserError("Ray starts its own processes. Run this without torchrun, or choose another strategy.")
    training = recipe.training.with_values({"strategy": "ddp"}) if strategy == "single" else recipe.training
    return recipe.model_copy(update={"training": training})


def device_count(training: Training) -> int:
    """On this machine, or under torchrun on all of them."""
    if under_torchrun():
        return int(os.environ["WORLD_SIZE"])
    gpus = torch.cuda.device_count()
    if gpus and (training.devices or 0) > gpus and training.strategy != "ray":
        raise UserError(f"training.devices is {training.devices}, and this machine has {gpus} GPUs. Lower it.")
    return 1 if training.strategy == "single" else training.devices or gpus or 2


def launch_all(bench: Workbench, first: Job, *, refit: bool) -> Fits:
    """Fits each fold, and then with `refit` all of the rows. Only the first fit is tracked."""
    later = replace(first, tracker=Tracker(), is_trial=False)
    jobs = [first]
    jobs += [replace(later, folder=first.folder / f"fold-{at}", fold=at) for at in range(1, len(bench.task.folds))]
    jobs += [replace(later, folder=first.folder / "all", with_validation=True)] * refit
    for job in jobs:
        job.folder.mkdir(exist_ok=True)
    join_torchrun(jobs)
    fitted: list[Fitted] = []
    for job in jobs:
        if len(jobs) > 1 and has_steps_left(job.folder):
            aim = "on all rows" if job.with_validation else "with rows held out for the scores"
            print(f"Fit {len(fitted) + 1} of {len(jobs)}, {aim}.", file=sys.stderr)
        fitted.append(launch(bench, job))
    return Fits(fitted[:-1], fitted[-1]) if refit else Fits(fitted, None)


def launch(bench: Workbench, job: Job, callbacks: Sequence[TrainerCallback] = ()) -> Fitted:
    """Fits to the end. `callbacks` are heard only when that happens in this process alone."""
    strategy = job.recipe.training.strategy
    if has_steps_left(job.folder):
        remove_unfinished(job.folder)
        for name in REFUSALS:
            (job.folder / name).unlink(missing_ok=True)
        free_memory()
        if strategy == "single":
            job.run(bench, callbacks)
        else:
            (on_ray if strategy == "ray" else _on_this_machine)(job)
        free_memory()
    raise_refusal(job)
    fitted = Fitted.read(job.folder)
    assert fitted is not None
    return fitted


def _on_this_machine(job: Job) -> None:
    devices = device_count(job.recipe.training)
    for restarts_left in reversed(range(RESTARTS + 1)):
        with tempfile.TemporaryDirectory(prefix="tunedock-") as meeting:
            if (failure := run_processes(_local_worker, devices, job, devices, meeting)) is None:
                return
        raise_refusal(job)
        if restarts_left:
            print("A worker failed. Starting again from the last checkpoint.", file=sys.stderr)
    raise UserError(
        f"A worker failed {RESTARTS + 1} times, last with: {failure}. A worker that is killed may have run out of "
        "memory. Run the same command again to resume."
    )


def run_processes(target: Callable[..., None], count: int, *arguments: object) -> str | None:
    """Each is called with its number and `arguments`. When one fails, all are stopped, and its last words returned."""
    started = cast(Any, start_processes)(target, arguments, count, join=False)
    try:
        while not started.join(grace_period=1):
            pass
    except ProcessException as error:
        cause = str(error).strip().splitlines()[-1]
        # The package's own errors are refusals, which need no traceback.
        if cause.startswith("tunedock"):
            return cause.partition(": ")[2]
        print(f"\n{error}", file=sys.stderr)
        return cause
    finally:
        for process in started.processes:
            process.kill()
    return None


def _local_worker(rank: int, job: Job, devices: int, meeting: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(devices), LOCAL_WORLD_SIZE=str(devices))
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0")
    torch.set_num_threads(int(os.environ.setdefault("OMP_NUM_THREADS", str(max(1, this_machine().cores // devices)))))
    with suppress(KeyboardInterrupt):
        join(init_method=Path(meeting, "store").as_uri(), rank=rank, world_size=devices)
        work(job)
        distributed.destroy_process_group()
