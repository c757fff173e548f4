"""What each process of a fit on several devices does, whoever started it."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import distributed
from torch.distributed.rendezvous import rendezvous

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock_training.fitting.checkpoints import remove_unfinished
from tunedock_training.fitting.progress import DivergedError
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.launch.job import Job
from tunedock_training.models.checkpoints import has_steps_left

RESTARTS = 3
REFUSALS = {"diverged.txt": DivergedError, "refused.txt": UserError}


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_follower() -> bool:
    return under_torchrun() and os.environ["RANK"] != "0"


def join_torchrun(jobs: Sequence[Job] = ()) -> None:
    """Rank 0 brings the jobs, or none if there is nothing left to do. Only the first call does anything."""
    if not under_torchrun() or os.environ.get("TUNEDOCK_JOINED"):
        return
    os.environ["TUNEDOCK_JOINED"] = "1"
    # A restarted worker would otherwise read the addresses that its first life left in torchrun's store.
    store, rank, size = next(rendezvous("env://"))
    store = cast(Any, distributed).PrefixStore(f"tunedock-{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    join(store=store, rank=rank, world_size=size)
    message = [jobs]
    distributed.broadcast_object_list(message)
    for job in message[0]:
        _fit_together(job)
    distributed.destroy_process_group()


def take_own_gpu() -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


def join(**place: Any) -> None:
    take_own_gpu()
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo", **place)


def work(job: Job) -> None:
    """A refusal is left in the folder, so that the launcher reports it and does not try again."""
    if any((job.folder / name).exists() for name in REFUSALS):
        return
    try:
        _fit_together(job)
    except UserError as error:
        name = next(name for name, kind in REFUSALS.items() if isinstance(error, kind))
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
    if has_steps_left(job.folder):
        job.run(Workbench(job.recipe))


def raise_refusal(job: Job) -> None:
    for name, kind in REFUSALS.items():
        if (job.folder / name).exists():
            raise kind((job.folder / name).read_text(encoding="utf-8"))
