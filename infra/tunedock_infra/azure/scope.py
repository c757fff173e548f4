"""The subscription and resource group that a stack's Azure resources go into."""

from collections.abc import Iterable
from enum import Enum
from typing import Generic, TypeVar

import pulumi
import pulumi_azure_native as native
from pulumi_azure_native import authorization, resources

from tunedock_infra.azure.config import AzureAccount

Target = TypeVar("Target", bound=AzureAccount, covariant=True)


class Role(Enum):
    ACR_PULL = "7f951dda-4ed3-4680-a7ca-43fe172d538d"
    CLUSTER_USER = "4abbcc35-e782-43d8-92c5-2d3f1bd2253f"
    CLUSTER_ADMIN = "b1ff04bb-8a4e-4dc4-8eb5-8693973ce19b"
    NETWORK_CONTRIBUTOR = "4d97b98b-1d4f-4787-a291-c67834d212e7"
    FILE_WRITER = "69566ab7-960f-475b-8e7c-b3118f30c6bd"
    FILE_READER = "b8eda974-7b85-4f76-af95-65846b26df6d"
    BLOB_WRITER = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
    BLOB_READER = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1"
    DATA_SCIENTIST = "f6c7c914-8db3-469d-8ca1-694a8f32e121"
    METRICS_READER = "b0d8363b-8ddd-447d-831f-62ca05bff136"


class Scope(Generic[Target]):
    def __init__(self, target: Target, slug: str, stack: str) -> None:
        self.target = target
        self.slug = slug
        self.tags = {"tunedock-stack": stack}
        self.provider = native.Provider("azure", subscription_id=target.subscription, location=target.location)
        self.group: pulumi.Output[str]
        if target.resource_group:
            self.group = pulumi.Output.from_input(target.resource_group)
        else:
            # Deleting a group deletes all that is in it, so a store is kept only if its group is.
            options = pulumi.ResourceOptions(provider=self.provider, retain_on_delete=target.protect_data)
            self.group = name_of(resources.ResourceGroup(slug, location=target.location, tags=self.tags, opts=options))
        self.group_id = self.group.apply(lambda name: f"/subscriptions/{target.subscription}/resourceGroups/{name}")

    def grant(
        self,
        role: Role,
        identity: pulumi.Input[str],
        on: pulumi.Input[str],
        parent: pulumi.Resource,
        name: str | None = None,
    ) -> authorization.RoleAssignment:
        """For a managed identity. Naming its type spares the wait until Entra has heard of it."""
        options = pulumi.ResourceOptions(parent=parent)
        return self._assign(name or role.name.lower(), role, identity, on, "ServicePrincipal", options)

    def grant_each(
        self, role: Role, principals: Iterable[str], on: pulumi.Input[str], opts: pulumi.ResourceOptions
    ) -> list[authorization.RoleAssignment]:
        """For object ids from the stack's settings, which may be users, groups or applications."""
        return [self._assign(f"{role.name.lower()}-{each}", role, each, on, None, opts) for each in principals]

    def _assign(
        self,
        name: str,
        role: Role,
        principal: pulumi.Input[str],
        on: pulumi.Input[str],
        kind: str | None,
        opts: pulumi.ResourceOptions,
    ) -> authorization.RoleAssignment:
        definitions = f"/subscriptions/{self.target.subscription}/providers/Microsoft.Authorization/roleDefinitions"
        return authorization.RoleAssignment(
            name,
            principal_id=principal,
            principal_type=kind,
            role_definition_id=f"{definitions}/{role.value}",
            scope=on,
            opts=opts,
        )


class Component(pulumi.ComponentResource):
    def __init__(self, name: str, scope: Scope[AzureAccount]) -> None:
        options = pulumi.ResourceOptions(providers=[scope.provider])
        super().__init__(f"tunedock:azure:{type(self).__name__}", name, None, options)
        self.child = pulumi.ResourceOptions(parent=self)


def name_of(resource: pulumi.CustomResource) -> pulumi.Output[str]:
    """Unlike the `name` output, this is unknown in a preview exactly while the resource does not exist."""
    return resource.id.apply(lambda path: path.rpartition("/")[2])
