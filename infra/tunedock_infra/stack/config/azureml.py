"""The settings under `azureml` and `registry`."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tunedock.schema import Schema
from tunedock_infra.stack.config.azure import AzureAccount, ObjectIds
from tunedock_infra.stack.config.fields import matching

WORKSPACE_ID = re.compile(
    r"(?ai)/subscriptions/(?P<subscription>[0-9a-f-]{36})/resourceGroups/(?P<group>[\w().-]+)"
    r"/providers/Microsoft\.MachineLearningServices/workspaces/(?P<name>[\w-]+)"
)
WorkspaceId = Annotated[
    str, matching(WORKSPACE_ID.pattern, "a workspace's whole id, from `az ml workspace show --query id`")
]


class RegistryConfig(Schema):
    workspace: WorkspaceId | None = None
    """An existing workspace. Unset, the stack makes one."""


class AzureMlTarget(AzureAccount):
    auth: Literal["key", "entra"] = "key"
    """How callers prove who they are."""
    callers: ObjectIds = Field(default_factory=list)
    """With `entra`, the object ids that may call the models and do nothing else."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.callers and self.auth != "entra":
            raise ValueError("callers has no effect without `auth: entra`; set it")
        return self
