"""The subscription and resource group that a stack's Azure resources go into."""

from collections.abc import Iterable
from typing import Final

import pulumi
import pulumi_azure_native as native
from pulumi_azure_native import authorization, resources

from tunedock_infra.azure.roles import Role
from tunedock_infra.stack.config.azure import AzureAccount


class Scope[Target: AzureAccount]:
    def __init__(self, target: Target, slug: str, stack: str) -> None:
        self.target: Final = target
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
        options, definition = pulumi.ResourceOptions(parent=parent), role.id_in(self.target.subscription)
        return assign(name or role.name.lower(), definition, identity, on, options, "ServicePrincipal")

    def grant_each(
        self, role: Role, principals: Iterable[str], on: pulumi.Input[str], opts: pulumi.ResourceOptions
    ) -> list[authorization.RoleAssignment]:
        """For object ids from the stack's settings, which may be users, groups or applications."""
        definition = role.id_in(self.target.subscription)
        return [assign(f"{role.name.lower()}-{each}", definition, each, on, opts) for each in principals]


def assign(
    name: str,
    definition: pulumi.Input[str],
    principal: pulumi.Input[str],
    on: pulumi.Input[str],
    opts: pulumi.ResourceOptions,
    principal_type: str | None = None,
) -> authorization.RoleAssignment:
    """Without `principal_type`, Azure looks it up."""
    # The SDK turns a plain None into `User`, with which Azure refuses a group or an application.
    wrapped_type = pulumi.Output.from_input(principal_type)
    # A refresh fills in the type that Azure found, and an assignment cannot be updated.
    options = opts.merge(pulumi.ResourceOptions(ignore_changes=["principalType"]))
    return authorization.RoleAssignment(
        name, principal_id=principal, principal_type=wrapped_type, role_definition_id=definition, scope=on, opts=options
    )


class Component(pulumi.ComponentResource):
    def __init__(self, name: str, scope: Scope[AzureAccount]) -> None:
        options = pulumi.ResourceOptions(providers=[scope.provider])
        super().__init__(f"tunedock:azure:{type(self).__name__}", name, None, options)
        self.child = pulumi.ResourceOptions(parent=self)


def name_of(resource: pulumi.CustomResource) -> pulumi.Output[str]:
    """Unlike the `name` output, this is unknown in a preview exactly while the resource does not exist."""
    return resource.id.apply(lambda path: path.rpartition("/")[2])
