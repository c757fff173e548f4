"""The `azure` target: an AKS cluster, and everything that it needs."""

from tunedock_infra.targets.aks.capacity import check_capacity, check_store, shortage
from tunedock_infra.targets.aks.placement import gpus, options, place
from tunedock_infra.workload.settings import Settings

__all__ = ["check", "deploy", "gpus", "options", "place", "shortage"]


def check(settings: Settings, secrets: list[str]) -> None:
    assert settings.config.azure
    check_capacity(settings.config.azure, settings.workloads)
    check_store(settings.config.azure, settings.workloads)


def deploy(settings: Settings) -> None:
    from tunedock_infra.targets.aks.wiring import azure_cluster
    from tunedock_infra.targets.on_cluster import serve_on_cluster

    target = settings.config.azure
    assert target
    serve_on_cluster(settings, lambda: azure_cluster(target, settings))
