"""The `kubernetes` target: a cluster that the team already has."""

from tunedock.errors import UserError
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.stack.gpus import Gpus
from tunedock_infra.workload.model import Model
from tunedock_infra.workload.options import Option
from tunedock_infra.workload.settings import Settings


def place(name: str, config: ModelConfig, stack: StackConfig) -> ModelConfig:
    key = f"models.{name}"
    if config.pool:
        raise UserError(f"{key}.pool: only the azure target has pools. Remove it; `gpu: true` asks for a GPU.")
    if config.exposure == "internal" and not (stack.kubernetes and stack.kubernetes.internal_annotations):
        raise UserError(
            f"{key}.exposure: without kubernetes.internal_annotations, `internal` could be public. Set them."
        )
    return config.model_copy(update={"gpu": config.wants_gpu})


def gpus(model: Model, stack: StackConfig) -> Gpus | None:
    nodes = stack.kubernetes and stack.kubernetes.gpu_nodes
    if not nodes or not model.gpus:
        return None
    return Gpus("node of kubernetes.gpu_nodes", nodes.gpus, nodes.gpu_memory_gib, nodes.bfloat16, nodes.driver)


def shortage(model: Model, stack: StackConfig) -> str | None:
    """Only the cluster's scheduler knows its nodes' cores, memory and disks."""
    return None


def options(model: Model, stack: StackConfig) -> list[Option]:
    return [] if model.gpus else [Option({f"{model.key}.gpu": True})]


def check(settings: Settings, secrets: list[str]) -> None:
    """Only the cluster's scheduler knows whether the pods fit."""


def deploy(settings: Settings) -> None:
    from tunedock_infra.targets.existing.wiring import existing_cluster
    from tunedock_infra.targets.on_cluster import serve_on_cluster

    target = settings.config.kubernetes
    assert target
    serve_on_cluster(settings, lambda: existing_cluster(target, settings))
