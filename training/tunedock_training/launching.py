"""Running one fit in this process, in several on this machine, under torchrun, or on a Ray cluster."""

import gc
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import torch
from torch import distributed
from torch.distributed.rendezvous import rendezvous
from torch.multiprocessing.spawn import ProcessException, start_processes
from transformers import TrainerCallback

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.recipe import Recipe, Training
from tunedock_serving.machine import this_machine
from tunedock_training.fitting.checkpoints import Fitted, remove_unfinished
from tunedock_training.fitting.progress import DivergedError
from tunedock_training.workbench import Job, Workbench

RESTARTS = 3
_REFUSALS = {"diverged.txt": DivergedError, "refused.txt": UserError}


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_follower() -> bool:
    return under_torchrun() and os.environ["RANK"] != "0"


def with_strategy(recipe: Recipe) -> Recipe:
    """Under torchrun, `single` means DDP. A strategy whose library is missing is refused."""
    strategy = recipe.training.strategy
    extra = {"zero2": "deepspeed", "zero3": "deepspeed", "ray": "ray"}.get(strategy)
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


def launch(bench: Workbench, job: Job, callbacks: Sequence[TrainerCallback] = ()) -> Fitted:
    """Fits to the end. `callbacks` are heard only when that happens in this process alone."""
    so_far, strategy = Fitted.read(job.folder), job.recipe.training.strategy
    if so_far is None or so_far.step < so_far.steps:
        remove_unfinished(job.folder)
        for name in _REFUSALS:
            (job.folder / name).unlink(missing_ok=True)
        free_memory()
        if under_torchrun():
            join_torchrun(job)
        elif strategy == "single":
            bench.fit(job, callbacks)
        else:
            (_on_ray if strategy == "ray" else _on_this_machine)(job)
        free_memory()
    _raise_refusal(job)
    fitted = Fitted.read(job.folder)
    assert fitted is not None
    return fitted


def free_memory() -> None:
    """A model and its Trainer refer to each other, so they outlive their use."""
    gc.collect()
    torch.cuda.empty_cache()


def join_torchrun(job: Job | None = None) -> None:
    """Rank 0 brings the job, or none if there is nothing left to do. Only the first call does anything."""
    if not under_torchrun() or os.environ.get("TUNEDOCK_JOINED"):
        return
    os.environ["TUNEDOCK_JOINED"] = "1"
    # A restarted worker would otherwise read the addresses that its first life left in torchrun's store.
    store, rank, size = next(rendezvous("env://"))
    store = cast(Any, distributed).PrefixStore(f"tunedock-{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    _join(store=store, rank=rank, world_size=size)
    message = [job]
    distributed.broadcast_object_list(message)
    if message[0] is not None:
        _fit_together(message[0])
    distributed.destroy_process_group()


def _on_this_machine(job: Job) -> None:
    devices = device_count(job.recipe.training)
    for restarts_left in reversed(range(RESTARTS + 1)):
        with tempfile.TemporaryDirectory(prefix="tunedock-") as meeting:
            if (failure := run_processes(_local_worker, devices, job, devices, meeting)) is None:
                return
        _raise_refusal(job)
        if restarts_left:
            print("A worker failed. Starting again from the last checkpoint.", file=sys.stderr)
    raise UserError(
        f"A worker failed {RESTARTS + 1} times, last with: {failure}. A worker that is killed may have run out of "
        "memory. Run the same command again to resume."
    )


def run_processes(work: Callable[..., None], count: int, *arguments: object) -> str | None:
    """Each is called with its number and `arguments`. When one fails, all are stopped, and its last words returned."""
    started = cast(Any, start_processes)(work, arguments, count, join=False)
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
        _join(init_method=Path(meeting, "store").as_uri(), rank=rank, world_size=devices)
        _work(job)
        distributed.destroy_process_group()


def _on_ray(job: Job) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray import train
    from ray.train.torch import TorchTrainer

    try:
        ray.init()
    except ConnectionError as error:
        raise UserError(f"Cannot reach the Ray cluster: {error} Check RAY_ADDRESS.") from None
    try:
        gpus = int(ray.cluster_resources().get("GPU", 0))
        nodes = [
            int(node["Resources"]["CPU"])
            for node in cast(Any, ray).nodes()
            if node["Alive"] and "CPU" in node["Resources"]
        ]
        workers = job.recipe.training.devices or gpus or len(nodes) or 1
        cores = max(1, min(nodes, default=1) // -(-workers // max(1, len(nodes))))
        TorchTrainer(
            _ray_worker,
            train_loop_config={"job": job},
            scaling_config=train.ScalingConfig(
                num_workers=workers, use_gpu=gpus > 0, resources_per_worker={"CPU": cores}
            ),
            run_config=train.RunConfig(
                storage_path=str(job.folder / "ray"), failure_config=train.FailureConfig(max_failures=RESTARTS)
            ),
        ).fit()
    except train.TrainingFailedError as error:
        _raise_refusal(job)
        raise UserError(f"Ray gave up: {str(error).strip()[-500:]} Run the same command again to resume.") from None
    finally:
        ray.shutdown()


def _ray_worker(config: dict[str, Job]) -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    _work(config["job"])


def _join(**place: Any) -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo", **place)


def _work(job: Job) -> None:
    """A refusal is left in the folder, so that the launcher reports it and does not try again."""
    if any((job.folder / name).exists() for name in _REFUSALS):
        return
    try:
        _fit_together(job)
    except UserError as error:
        name = next(name for name, kind in _REFUSALS.items() if isinstance(error, kind))
        with replacing(job.folder / name) as partial:
            partial.write_text(str(error), encoding="utf-8")
        raise


def _fit_together(job: Job) -> None:
    # accelerate and DeepSpeed use names that torch is retiring, which would be pointed out at every step.
    warnings.filterwarnings("ignore", category=FutureWarning)
    if job.recipe.training.strategy.startswith("zero") and not torch.cuda.is_available():
        import deepspeed

        # It would compile a way to talk through shared memory, and hang for good after a kill during that.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if distributed.get_rank() == 0:
        remove_unfinished(job.folder)
    distributed.barrier()
    if (so_far := Fitted.read(job.folder)) is None or so_far.step < so_far.steps:
        Workbench(job.recipe).fit(job)


def _raise_refusal(job: Job) -> None:
    for name, kind in _REFUSALS.items():
        if (job.folder / name).exists():
            raise kind((job.folder / name).read_text(encoding="utf-8"))
