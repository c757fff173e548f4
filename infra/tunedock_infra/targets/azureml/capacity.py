"""Whether a model fits its endpoint's VMs, and the quota and money that they take."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tunedock.errors import UserError
from tunedock_infra.stack.instances import INSTANCES
from tunedock_infra.stack.machines import HOURS_IN_A_MONTH, PRICES_DATED, Machine
from tunedock_infra.workload import sizing
from tunedock_infra.workload.model import Model

# What Azure's own containers leave of a VM.
_USABLE_MEMORY = 0.75


def machine_of(model: Model) -> Machine:
    return INSTANCES[str(model.config.vm_size)]


def fitted(model: Model) -> Model:
    """The model with its workers filled in: unless set, as many as the VM's cores suggest and its memory holds."""
    machine = machine_of(model)
    for count in [model.config.workers] if model.config.workers else range(sizing.workers(model), 0, -1):
        candidate = replace(model, config=model.config.model_copy(update={"workers": count}))
        memory, gpu_memory = sizing.memory_mib(candidate) / 1024, sizing.gpu_gib(candidate) * machine.gpus
        if memory <= machine.memory_gib * _USABLE_MEMORY and gpu_memory <= machine.gpu_gib:
            return candidate
    on_gpu = f" and {gpu_memory:.1f} GiB on its GPU" if machine.gpus else ""
    raise UserError(
        f"{model.key} needs about {memory:.1f} GiB of memory{on_gpu}, more than a {model.config.vm_size} has free. "
        f"Choose a larger models.{model.name}.vm_size, or fewer workers."
    )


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
