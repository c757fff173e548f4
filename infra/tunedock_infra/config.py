"""A stack's settings."""

from os.path import normpath
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from tunedock.runtime import Batching
from tunedock.schema import Name, Schema
from tunedock_infra.azure.config import AzureTarget
from tunedock_infra.azure.machines import check_vm_size
from tunedock_infra.azureml.config import AzureMlTarget, RegistryConfig
from tunedock_infra.azureml.instances import INSTANCES
from tunedock_infra.fields import HostName, Range, Text, matching
from tunedock_infra.jobs.config import KUBERNETES_ONLY, TrainingConfig

Replicas = Annotated[int, Field(ge=1, le=1000)]
StoreAddress = Annotated[
    str,
    # The caller's Azure token is sent to it.
    matching(
        r"https://[a-z0-9]+\.(file\.core\.windows\.net/[a-z0-9-]+|blob\.core\.windows\.net/[a-z0-9-]+/tunedock)"
        r"|(?!\w+://).+",
        "a folder, or another stack's `store` output",
    ),
]


class Canary(Schema):
    release: Path
    percent: Annotated[float, Field(ge=0, le=100)] = 10
    """The share of requests that this release answers."""
    replicas: Replicas = 1


class ModelConfig(Batching):
    release: Path
    """The release file, relative to `Pulumi.yaml`."""
    workers: Annotated[int, Field(ge=1, le=64)] | None = None  # type: ignore[assignment, unused-ignore]
    """Model processes in each replica. Unset, they follow from its cores."""
    replicas: Replicas = 1
    """The number of pods, or with `max_replicas` the fewest."""
    max_replicas: Replicas | None = None
    """Turns on autoscaling."""
    target_in_flight: PositiveFloat = 8
    """Autoscaling adds pods to keep this many requests queued or running in each."""
    cpu: Annotated[float, Field(ge=0.01)] | None = None
    """Cores reserved for each pod, and shared out as its workers' threads. Unset, one for each worker."""
    memory_gib: PositiveFloat | None = None
    """Each pod's memory. Unset, it follows from the archive's size and the number of workers."""
    pool: Text | None = None
    """On Azure, the pool to run in. Unset, the only one, or with none the system nodes."""
    gpu: bool | None = None
    """Gives each pod one `nvidia.com/gpu`. Unset, it has one if its pool does."""
    vm_size: Annotated[str, AfterValidator(lambda size: check_vm_size(size, INSTANCES))] | None = None
    """On the azureml target, each replica's VM."""
    exposure: Literal["private", "internal", "public"] = "private"
    """Who can connect: the cluster, its network, or the internet."""
    source_ranges: list[Range] = Field(default_factory=list)
    """The only addresses that may connect to an `internal` or `public` model."""
    hostname: HostName | None = None
    """A DNS name of yours for the model, which goes into its URL and its certificate."""
    rollout: Literal["surge", "replace"] = "surge"
    """`replace` stops a pod before it starts the next, which needs no spare GPU."""
    rollout_timeout_seconds: Annotated[int, Field(ge=30)] | None = None
    """How long `pulumi up` waits for new pods. Unset, 10 minutes, or on Azure 30, in which a node can start."""
    canary: Canary | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.replicas:
            raise ValueError(f"max_replicas ({self.max_replicas}) is below replicas ({self.replicas}); raise it")
        if self.exposure == "private" and (self.source_ranges or self.hostname):
            raise ValueError("source_ranges and hostname have no effect on a private model; set exposure")
        return self


class KubernetesTarget(Schema):
    context: Text
    """The kubeconfig context. It is required, so that a stack never lands on whichever cluster is current."""
    kubeconfig: Text | None = None
    """The kubeconfig's path. Unset, `KUBECONFIG` or `~/.kube/config`."""
    image: Text
    """An image built from `serving/Dockerfile` that the nodes have or can pull."""
    store: Path
    """The folder that archives are copied to."""
    store_on_nodes: Annotated[str, matching("/.*", "an absolute path")] | None = None
    """Where every node sees that folder. Unset, at the same path."""
    metrics_namespace: Name = "monitoring"
    """The namespace whose pods may read the metrics port."""
    internal_annotations: dict[str, str] = Field(default_factory=dict)
    """What makes a load balancer internal on this cluster, for `exposure: internal`."""


class StackConfig(Schema):
    target: Literal["kubernetes", "azure", "azureml"]
    """Where the models run. The setting of the same name describes it."""
    kubernetes: KubernetesTarget | None = None
    azure: AzureTarget | None = None
    azureml: AzureMlTarget | None = None
    registry: RegistryConfig | None = None
    """Registers each release in an Azure ML workspace. The azureml target always does."""
    namespace: Name | None = None
    """The Kubernetes namespace that the stack creates. Unset, `tunedock-` and the stack's name."""
    source_store: StoreAddress | None = None
    """Where to copy an archive from if it is neither in this stack's store nor on this machine."""
    models: dict[Name, ModelConfig] = Field(default_factory=dict)
    """The models to serve, each under the name that it gets in URLs."""
    training: TrainingConfig | None = None
    """For `tunedock train --on`. On Azure, a pool with `training: true` is enough."""

    @property
    def jobs(self) -> TrainingConfig | None:
        """The settings for training, if this stack trains."""
        return self.training or (TrainingConfig() if self.azure and self.azure.training_pool else None)

    @property
    def existing_workspace(self) -> str | None:
        return self.registry.workspace if self.registry else None

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        for target in ("kubernetes", "azure", "azureml"):
            if target == self.target and getattr(self, target) is None:
                raise ValueError(f"the target is {target}, so the setting `{target}` is required; add it")
            if target != self.target and getattr(self, target) is not None:
                raise ValueError(f"the target is {self.target}, so the setting `{target}` has no effect; remove it")
        account = self.azure or self.azureml
        if self.registry and not account:
            raise ValueError("registry needs the target azure or azureml; remove it")
        if account and self.existing_workspace and account.subscription not in self.existing_workspace.lower():
            raise ValueError(f"registry.workspace is not in the subscription {account.subscription}; name one that is")
        if self.azureml and self.namespace:
            raise ValueError("the target is azureml, so namespace has no effect; remove it")
        return self

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        if self.training is None:
            return self
        if self.kubernetes:
            _check_training_store(self.training, self.kubernetes)
        elif not self.azure:
            raise ValueError("training needs the target azure or kubernetes; remove it")
        elif not self.azure.training_pool:
            raise ValueError("training needs a pool of its own; add one under azure.pools, with `training: true`")
        elif given := [key for key in KUBERNETES_ONLY if key in self.training.model_fields_set]:
            raise ValueError(f"training.{given[0]} has no effect on the azure target; remove it")
        return self


def _check_training_store(training: TrainingConfig, target: KubernetesTarget) -> None:
    """Jobs must not write to the archives, and models must not read the training data."""
    if training.image is None or training.store is None:
        raise ValueError("on the kubernetes target, training.image and training.store are required; add them")
    here = [folder.expanduser().resolve() for folder in (training.store, target.store)]
    on_nodes = [
        Path(normpath(given or local))
        for given, local in zip((training.store_on_nodes, target.store_on_nodes), here, strict=True)
    ]
    if any(jobs.is_relative_to(archives) or archives.is_relative_to(jobs) for jobs, archives in (here, on_nodes)):
        raise ValueError("training.store overlaps kubernetes.store; name a folder beside it")
