"""Whether a model fits its endpoint's VMs, and the quota and money that they take."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.stack.instances import INSTANCES
from tunedock_infra.stack.machines import HOURS_IN_A_MONTH, PRICES_DATED, Machine
from tunedock_infra.workload import sizing
from tunedock_infra.workload.model import Model

# What Azure's own containers leave of a VM.
_USABLE_MEMORY = 0.75
# The smallest local disk of a size with a GPU.
_LEAST_DISK_GIB = 64


def machine_of(model: Model) -> Machine:
    return INSTANCES[str(model.config.vm_size)]


def fitted(model: Model) -> Model:
    """The model with its workers filled in: unless set, as many as the VM's cores suggest and its memory holds."""
    for count in [model.config.workers] if model.config.workers else range(sizing.workers(model), 0, -1):
        candidate = replace(model, config=model.config.model_copy(update={"workers": count}))
        if _fits(candidate):
            break
    return candidate


def shortage(model: Model, stack: StackConfig) -> str | None:
    if _fits(model := fitted(model)):
        return None
    return (
        f"needs about {sizing.memory_mib(model) / 1024:.1f} GiB of memory, more than a {model.config.vm_size} has free"
    )


def doubts(model: Model) -> Iterator[str]:
    """What a deployment can neither ask for nor find out beforehand."""
    if (gib := sizing.file_bytes(model) / 2**30 + sizing.disk_mib(model) / 1024) > _LEAST_DISK_GIB:
        yield (
            f"{model.key} needs {gib:.0f} GiB of its VM's disk, for Azure's copy of the archive and the unpacked one. "
            "If the deployment runs out of disk, use the azure target, whose pools have disk_gib."
        )
    if model.gpus > 1:
        yield (
            f"{model.key} needs about {sizing.shared_memory_mib(model) // 1024} GiB of /dev/shm, whose size an "
            "endpoint cannot set. If NCCL fails to start, use the azure target."
        )


def _fits(model: Model) -> bool:
    return sizing.memory_mib(model) / 1024 <= machine_of(model).memory_gib * _USABLE_MEMORY


def cores_by_quota(workloads: Sequence[Model]) -> Counter[str]:
    """During a rollout, when the old and the new deployment both exist."""
    cores: Counter[str] = Counter()
    for model in workloads:
        machine = machine_of(model)
        # Azure keeps a fifth in reserve for upgrades, except on its largest GPUs.
        instances = model.config.replicas if machine.gpu_gib >= 80 else math.ceil(model.config.replicas * 6 / 5)
        cores[machine.quota_family] += 2 * instances * machine.cores
    return cores


def describe_cost(workloads: Sequence[Model]) -> str:
    hourly = sum(model.config.replicas * machine_of(model).dollars_per_hour for model in workloads)
    return (
        f"About ${hourly * HOURS_IN_A_MONTH:,.0f} a month for the endpoints' VMs, idle or not "
        f"(East US list prices from a table of {PRICES_DATED}, without the registries, storage and logs)."
    )
