"""The `azureml` target: a managed online endpoint for each model, and no cluster."""

from tunedock.errors import UserError
from tunedock_infra.targets.azureml.capacity import shortage
from tunedock_infra.targets.azureml.placement import gpus, options, place
from tunedock_infra.workload.settings import Settings

__all__ = ["check", "deploy", "gpus", "options", "place", "shortage"]


def check(settings: Settings, secrets: list[str]) -> None:
    if secrets:
        raise UserError(f"{secrets[0]} has no effect on the azureml target, where Azure does keys and TLS. Remove it.")


def deploy(settings: Settings) -> None:
    from tunedock_infra.targets.azureml.wiring import serve_on_endpoints

    assert settings.config.azureml
    serve_on_endpoints(settings.config.azureml, settings)
