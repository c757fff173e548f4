"""A stack file's top level, and the checks that span its groups of settings."""

from os.path import normpath
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tunedock.schema import Name, Schema
from tunedock_infra.stack.config.azure import AzureTarget
from tunedock_infra.stack.config.azureml import AzureMlTarget, RegistryConfig
from tunedock_infra.stack.config.existing import KubernetesTarget
from tunedock_infra.stack.config.fields import matching
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.training import KUBERNETES_ONLY, TrainingConfig

StoreAddress = Annotated[
    str,
    # The caller's Azure token is sent to it.
    matching(
        r"https://[a-z0-9]+\.(file\.core\.windows\.net/[a-z0-9-]+|blob\.core\.windows\.net/[a-z0-9-]+/tunedock)"
        r"|(?!\w+://).+",
        "a folder, or another stack's `store` output",
    ),
]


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
    def named_image(self) -> str | None:
        """The serving image, unless the stack builds its own."""
        target = self.kubernetes or self.azure or self.azureml
        return target.image if target else None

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
