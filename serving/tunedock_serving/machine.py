"""Fitting workers and threads to the cores and memory that this process may really use."""

import os
from pathlib import Path
from typing import NamedTuple

import loky
import psutil

from tunedock.server_options import ServerOptions

# Workers of one thread answer the most requests, and past this many, more threads in each cost less memory.
_MOST_WORKERS = 4
_WORKER_BYTES = 2**30


class WorkerPlan(NamedTuple):
    workers: int
    threads: int

    def __str__(self) -> str:
        return f"workers: {self.workers}, threads in each: {self.threads}"


class Machine(NamedTuple):
    cores: int
    memory: int
    has_gpu: bool

    def plan_workers(self, options: ServerOptions, model_bytes: int) -> WorkerPlan:
        room = self.memory // (_WORKER_BYTES + 2 * model_bytes)
        fitted = 1 if self.has_gpu else max(1, min(self.cores // (options.threads or 1), _MOST_WORKERS, room))
        workers = options.workers or fitted
        return WorkerPlan(workers, options.threads or max(1, self.cores // workers))


def this_machine() -> Machine:
    """A container sees all of its node's cores and memory, and its control group says how much it may take."""
    files = (Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes"))
    limits = [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdecimal()]
    has_gpu = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    return Machine(loky.cpu_count(), min([psutil.virtual_memory().available, *limits]), has_gpu)
