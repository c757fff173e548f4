"""Choosing a model's VM size, and refusing the settings that an endpoint cannot honour."""

from tunedock.errors import UserError
from tunedock_infra.stack.config.azure import check_public_name
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.stack.instances import DEFAULT_SIZE, INSTANCES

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
    check_public_name(name)
    if config.canary and config.canary.percent % 1:
        raise UserError(f"{key}.canary.percent: Azure ML splits traffic in whole percentages. Round it.")
    size = config.vm_size or DEFAULT_SIZE
    # Azure's own containers take about a core.
    return config.model_copy(
        update={"vm_size": size, "gpu": INSTANCES[size].gpus > 0, "cpu": INSTANCES[size].cores - 1}
    )
