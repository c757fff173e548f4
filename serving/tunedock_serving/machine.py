"""Fitting workers and threads to the cores and memory that this process may really use."""

import os
from collections.abc import Iterator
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
    memory_limit: int | None = None

    def plan_workers(self, options: ServerOptions, model_bytes: int) -> WorkerPlan:
        room = self.memory // (_WORKER_BYTES + 2 * model_bytes)
        fitted = 1 if self.has_gpu else max(1, min(self.cores // (options.threads or 1), _MOST_WORKERS, room))
        workers = options.workers or fitted
        return WorkerPlan(workers, options.threads or max(1, self.cores // workers))


def this_machine() -> Machine:
    """A container sees all of its node's cores and memory, and its control group says how much it may take."""
    limit = min(_memory_limits(), default=None)
    has_gpu = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    available = psutil.virtual_memory().available
    return Machine(loky.cpu_count(), min(available, limit or available), has_gpu, limit)


def _memory_limits() -> Iterator[int]:
    """Of this process's control group and those above it, in either version of the hierarchy."""
    membership, total = Path("/proc/self/cgroup"), psutil.virtual_memory().total
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        root, name = ("memory", "memory.limit_in_bytes") if controllers == "memory" else ("", "memory.max")
        for folder in (Path(group), *Path(group).parents):
            file = Path("/sys/fs/cgroup", root, folder.relative_to("/"), name)
            if file.exists() and (text := file.read_text().strip()).isdecimal() and int(text) < total:
                yield int(text)
