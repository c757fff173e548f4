"""Choosing a model's VM size, and refusing the settings that an endpoint cannot honour."""

from dataclasses import replace

from tunedock.errors import UserError
from tunedock_infra.stack.config.azure import check_public_name
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.stack.gpus import Gpus
from tunedock_infra.stack.instances import DEFAULT_SIZE, INSTANCES
from tunedock_infra.stack.machines import gpus_of
from tunedock_infra.workload.model import Model
from tunedock_infra.workload.options import Option, other_size

# Azure documents none for endpoints. This is what users found on Azure ML's compute in July 2026.
_DRIVER = 535

_CLUSTER_ONLY = {
    *("max_replicas", "target_in_flight", "cpu", "memory_gib", "pool", "gpu"),
    *("source_ranges", "hostname", "rollout", "rollout_timeout_seconds"),
}


def place(name: str, config: ModelConfig, stack: StackConfig) -> ModelConfig:
    key = f"models.{name}"
    if unsuited := sorted(config.model_fields_set & _CLUSTER_ONLY):
        raise UserError(f"{key}.{unsuited[0]} has no effect on the azureml target. Remove it; vm_size picks the VM.")
    if config.exposure == "private" or (config.exposure == "internal" and not stack.existing_workspace):
        raise UserError(
            f"{key}.exposure: a managed endpoint is on the internet, behind its key or Entra. Set `public` to accept "
            "that, or `internal` with a registry.workspace that has a private endpoint."
        )
    if not config.replicas:
        raise UserError(f"{key}.replicas: a managed endpoint cannot be parked. Remove the model to stop paying for it.")
    check_public_name(name)
    if config.canary and config.canary.percent % 1:
        raise UserError(f"{key}.canary.percent: Azure ML splits traffic in whole percentages. Round it.")
    size = config.vm_size or DEFAULT_SIZE
    machine = INSTANCES[size]
    # A VM runs one model, so every GPU that is paid for is that model's. Azure's own containers take about a core.
    filled = {"gpu": machine.gpus > 0, "gpus": config.gpus or machine.gpus or None, "cpu": machine.cores - 1}
    return config.model_copy(update={"vm_size": size, **filled})


def gpus(model: Model, stack: StackConfig) -> Gpus | None:
    found = gpus_of(str(model.config.vm_size), _DRIVER)
    return found and replace(found, forward_compatible=True)


def options(model: Model, stack: StackConfig) -> list[Option]:
    now = INSTANCES[str(model.config.vm_size)]
    return [
        other_size(now, machine, {f"{model.key}.vm_size": size})
        for size, machine in INSTANCES.items()
        if machine is not now and (machine.gpus or not now.gpus)
    ]
