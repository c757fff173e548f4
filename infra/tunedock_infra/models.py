"""A model's settings joined with its release file and its place in the cluster."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.release import Release, base_path
from tunedock_infra.azure.config import SYSTEM_POOL, AzureTarget, has_reserved_word
from tunedock_infra.azureml.instances import DEFAULT_SIZE, INSTANCES
from tunedock_infra.config import ModelConfig, StackConfig

_RESERVED = "Azure refuses public names with login, microsoft, windows or xbox. Rename the model."
_CLUSTER_ONLY = {
    *("max_replicas", "target_in_flight", "cpu", "memory_gib", "pool", "gpu"),
    *("source_ranges", "hostname", "rollout", "rollout_timeout_seconds"),
}


class File(NamedTuple):
    """An archive, and where `package` put it."""

    digest: str
    size: int
    local: Path


def files_of(release: Release, release_file: Path) -> list[File]:
    """The release's own archive, and then its base model's if it is adapter-only."""
    files = [File(release.digest, release.size, release.archive_beside(release_file))]
    if base := release.base:
        files.append(File(base.digest, base.size, base_path(release_file.parent, base.digest)))
    return files


@dataclass(frozen=True)
class Model:
    """One Deployment's worth: a model, or its canary."""

    name: str
    """The name in URLs."""
    config: ModelConfig
    """With `pool`, `gpu` and `rollout_timeout_seconds` settled."""
    release: Release
    canary: "Model | None" = None
    is_canary: bool = False

    @property
    def workload(self) -> str:
        """Two hyphens, which no model's name may hold, mark the names of a model's other objects."""
        return self.name + "--canary" * self.is_canary

    @property
    def key(self) -> str:
        """Where the stack's file describes it."""
        return f"models.{self.name}" + ".canary" * self.is_canary

    @property
    def device(self) -> str:
        return "gpu" if self.config.gpu else "cpu"

    @property
    def files(self) -> list[File]:
        return files_of(self.release, self.config.release)

    @property
    def with_canary(self) -> list["Model"]:
        return [self, self.canary] if self.canary else [self]


def load_model(name: str, stack: StackConfig) -> Model:
    key, config = f"models.{name}", stack.models[name]
    if "--" in name:
        raise UserError(f"{key}: a model's name cannot hold two hyphens together. Use one.")
    if config.vm_size and not stack.azureml:
        raise UserError(f"{key}.vm_size: only the azureml target takes it. Remove it; on a cluster, a pool has one.")
    if config.max_replicas and not (stack.azure and stack.azure.monitoring):
        raise UserError(f"{key}.max_replicas: autoscaling needs the azure target with `azure.monitoring: true`.")
    if stack.azure:
        config = _place_on_azure(name, config, stack.azure)
    elif stack.azureml:
        config = _place_on_endpoint(name, config, stack)
    elif config.pool:
        raise UserError(f"{key}.pool: only the azure target has pools. Remove it; `gpu: true` asks for a GPU.")
    elif config.exposure == "internal" and not (stack.kubernetes and stack.kubernetes.internal_annotations):
        raise UserError(
            f"{key}.exposure: without kubernetes.internal_annotations, `internal` could be public. Set them."
        )
    timeout = config.rollout_timeout_seconds or (1800 if stack.azure else 600)
    config = config.model_copy(update={"rollout_timeout_seconds": timeout})

    release = read_release(f"{key}.release", config.release)
    if config.canary is None:
        return Model(name, config, release)
    candidate = read_release(f"{key}.canary.release", config.canary.release)
    if candidate.task != release.task:
        raise UserError(f"{key}.canary.release: its task is {candidate.task}, not {release.task}. Name another.")
    if stack.azureml and candidate.digest == release.digest:
        raise UserError(f"{key}.canary.release is the model's own release. Remove the canary.")
    # Its only callers are the model's own pods.
    changes = {"max_replicas": None, "exposure": "private", "canary": None}
    canary_config = config.model_copy(update=changes | config.canary.model_dump(exclude={"percent"}))
    return Model(name, config, release, Model(name, canary_config, candidate, is_canary=True))


def _place_on_azure(name: str, config: ModelConfig, azure: AzureTarget) -> ModelConfig:
    key = f"models.{name}"
    if config.exposure == "public" and has_reserved_word(name):
        raise UserError(f"{key}: {_RESERVED}")
    if config.pool and config.pool == azure.training_pool:
        raise UserError(f"{key}.pool: the pool {config.pool} is kept for training. Name another.")
    serving = {each: pool for each, pool in azure.pools.items() if not pool.training}
    suitable = [each for each, pool in serving.items() if config.gpu in (None, pool.machine.gpus > 0)]
    pool = config.pool or (suitable[0] if len(suitable) == 1 else None if suitable else SYSTEM_POOL)
    if pool is None or pool not in azure.all_pools:
        raise UserError(f"{key}.pool: name one of the pools: {', '.join([SYSTEM_POOL, *serving])}.")
    has_gpu = azure.all_pools[pool].machine.gpus > 0
    if config.gpu not in (None, has_gpu):
        raise UserError(
            f"{key}.gpu is {str(config.gpu).lower()}, and the pool {pool} has {'GPUs' if has_gpu else 'no GPU'}. "
            "Name a pool that suits it, from azure.pools."
        )
    return config.model_copy(update={"pool": pool, "gpu": has_gpu})


def _place_on_endpoint(name: str, config: ModelConfig, stack: StackConfig) -> ModelConfig:
    key = f"models.{name}"
    if unsuited := sorted(config.model_fields_set & _CLUSTER_ONLY):
        raise UserError(f"{key}.{unsuited[0]} has no effect on the azureml target. Remove it; vm_size picks the VM.")
    if config.exposure == "private" or (config.exposure == "internal" and not stack.existing_workspace):
        raise UserError(
            f"{key}.exposure: a managed endpoint is on the internet, behind its key or Entra. Set `public` to accept "
            "that, or `internal` with a registry.workspace that has a private endpoint."
        )
    if has_reserved_word(name):
        raise UserError(f"{key}: {_RESERVED}")
    if config.canary and config.canary.percent % 1:
        raise UserError(f"{key}.canary.percent: Azure ML splits traffic in whole percentages. Round it.")
    size = config.vm_size or DEFAULT_SIZE
    # Azure's own containers take about a core.
    return config.model_copy(
        update={"vm_size": size, "gpu": INSTANCES[size].gpus > 0, "cpu": INSTANCES[size].cores - 1}
    )


def read_release(key: str, path: Path) -> Release:
    if path.suffix != ".json" or not path.is_file():
        raise UserError(f"{key}: there is no release file at {path}. Name a .json from `tunedock package`.")
    release = Release.read(path)
    if release.archive_format > Manifest.NEWEST_FORMAT:
        raise UserError(
            f"{key}: the archive has format {release.archive_format}, and this tunedock serves formats up to "
            f"{Manifest.NEWEST_FORMAT}. Upgrade tunedock and the serving image."
        )
    return release
