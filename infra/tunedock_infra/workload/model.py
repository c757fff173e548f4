"""A model's settings joined with its release file and its place in the cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.release import Release, base_path
from tunedock.tasks import get_task
from tunedock_infra.resources import File
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.workload.plan import Plan


def files_of(release: Release, release_file: Path) -> list[File]:
    """The release's own archive, and then its base model's if it is adapter-only."""
    files = [File(release.digest, release.size, release.archive_beside(release_file))]
    if base := release.base:
        files.append(File(base.digest, base.size, base_path(release_file.parent, base.digest)))
    return files


@dataclass(frozen=True)
class Model:
    """A model or its canary, each of which is one Deployment."""

    name: str
    """The name in URLs."""
    config: ModelConfig
    """With what its target fills in, such as `pool` and `gpu`."""
    release: Release
    canary: Model | None = None
    is_canary: bool = False
    plan: Plan = field(default_factory=Plan)

    @property
    def workload(self) -> str:
        """The Deployment's name. A model's name cannot contain `--`, so a canary's never collides with one."""
        return self.name + "--canary" * self.is_canary

    @property
    def key(self) -> str:
        """Where the stack's file describes it."""
        return f"models.{self.name}" + ".canary" * self.is_canary

    @property
    def is_parked(self) -> bool:
        return self.config.replicas == 0

    @property
    def generates(self) -> bool:
        return get_task(self.release.task).generates

    @property
    def gpus(self) -> int:
        """Of each replica."""
        return (self.config.gpus or 1) if self.config.gpu else 0

    @property
    def flavor(self) -> str:
        """Which serving image it needs."""
        if not self.config.gpu:
            return "cpu"
        return "vllm" if self.plan.may_use_vllm else "gpu"

    @property
    def files(self) -> list[File]:
        return files_of(self.release, self.config.release)

    @property
    def with_canary(self) -> list[Model]:
        return [self, self.canary] if self.canary else [self]


def load_model(name: str, stack: StackConfig, place: Callable[[str, ModelConfig, StackConfig], ModelConfig]) -> Model:
    """`place` is the target's, and fills in the settings that depend on where the model runs."""
    key, config = f"models.{name}", stack.models[name]
    if "--" in name:
        raise UserError(f"{key}: a model's name cannot hold two hyphens together. Use one.")
    if config.vm_size and not stack.azureml:
        raise UserError(f"{key}.vm_size: only the azureml target takes it. Remove it; on a cluster, a pool has one.")
    if config.max_replicas and not (stack.azure and stack.azure.monitoring):
        raise UserError(f"{key}.max_replicas: autoscaling needs the azure target with `azure.monitoring: true`.")
    config = place(name, config, stack)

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
    own = {"release": config.canary.release, "replicas": config.canary.replicas if config.replicas else 0}
    canary_config = config.model_copy(update=changes | own)
    return Model(name, config, release, Model(name, canary_config, candidate, is_canary=True))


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
