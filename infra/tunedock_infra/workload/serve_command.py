"""The arguments that start a model's container, on any target."""

from tunedock_infra.clients.stores.base import stored_name
from tunedock_infra.workload import sizing
from tunedock_infra.workload.model import Model

PORT = 8080


def serve_arguments(model: Model, store: str) -> list[str]:
    """`store` is where the container sees the archives, and ends in a slash."""
    options: dict[str, object] = {
        "digest": model.release.digest,
        "name": model.name,
        "host": "0.0.0.0",
        "port": PORT,
        # Left to itself, `serve` would count the whole node's cores, because the container has no CPU limit.
        "workers": sizing.workers(model),
        "threads": sizing.threads_per_worker(model),
        "batch-size": model.config.batch_size,
        "batch-delay-ms": model.config.batch_delay_ms,
        "drain-seconds": 5,
    }
    if (share := model.config.gpu_share or 1) < 1:
        options["gpu-share"] = round(share, 4)
    if model.plan.overrides_serve:
        options["engine"] = model.plan.engine
    if model.gpus > 1:
        options["gpus"] = model.gpus
    if model.config.precision != "auto":
        options["precision"] = model.config.precision
    if model.release.base:
        options["base"] = store + stored_name(model.release.base.digest)
    return ["serve", store + stored_name(model.release.digest), *(f"--{key}={value}" for key, value in options.items())]
