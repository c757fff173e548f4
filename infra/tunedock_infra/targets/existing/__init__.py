"""The `kubernetes` target: a cluster that the team already has."""

from tunedock.errors import UserError
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.workload.settings import Settings


def place(name: str, config: ModelConfig, stack: StackConfig) -> ModelConfig:
    key = f"models.{name}"
    if config.pool:
        raise UserError(f"{key}.pool: only the azure target has pools. Remove it; `gpu: true` asks for a GPU.")
    if config.exposure == "internal" and not (stack.kubernetes and stack.kubernetes.internal_annotations):
        raise UserError(
            f"{key}.exposure: without kubernetes.internal_annotations, `internal` could be public. Set them."
        )
    return config


def check(settings: Settings, secrets: list[str]) -> None:
    """Only the cluster's scheduler knows whether the pods fit."""


def deploy(settings: Settings) -> None:
    from tunedock_infra.targets.existing.wiring import existing_cluster
    from tunedock_infra.targets.on_cluster import serve_on_cluster

    target = settings.config.kubernetes
    assert target
    serve_on_cluster(settings, lambda: existing_cluster(target, settings))
