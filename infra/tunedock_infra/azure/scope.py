"""The subscription and resource group that a stack's Azure resources go into."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import pulumi
import pulumi_azure_native as native
from pulumi_azure_native import authorization, resources

from tunedock_infra.azure.roles import Role
from tunedock_infra.stack.config.azure import AzureAccount

Target = TypeVar("Target", bound=AzureAccount, covariant=True)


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
        """For a managed identity. Given its type, Azure skips a look-up that fails until Entra has replicated."""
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
