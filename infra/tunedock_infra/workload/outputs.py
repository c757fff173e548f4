"""The outputs that every target exports, which `push`, `prune` and `smoke` also read."""

import pulumi

from tunedock.tasks import get_task
from tunedock_infra.workload.settings import Settings


def sample_body(task: str) -> dict[str, object]:
    return dict(get_task(task).sample_request)


def export_models(settings: Settings, store: pulumi.Input[str]) -> None:
    pulumi.export("store", store)
    pulumi.export("digests", {model.workload: model.release.digest for model in settings.workloads})
    facts = {model.name: {"task": model.release.task, "exposure": model.config.exposure} for model in settings.models}
    pulumi.export("models", facts)
