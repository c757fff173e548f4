"""The container registry, and the images that are built in it."""

from collections.abc import Iterable

import pulumi
from pulumi_azure_native import containerregistry

from tunedock_infra.azure.roles import Role
from tunedock_infra.azure.scope import Component, Scope, name_of
from tunedock_infra.clients.image_context import image_name
from tunedock_infra.resources import Image
from tunedock_infra.stack.config.azure import AzureAccount


class Registry(Component):
    def __init__(self, scope: Scope[AzureAccount], flavors: Iterable[str]) -> None:
        super().__init__("registry", scope)
        self._scope = scope
        self._registry = registry = containerregistry.Registry(
            "tunedock",
            resource_group_name=scope.group,
            sku={"name": scope.target.container_registry_tier},
            admin_user_enabled=False,
            anonymous_pull_enabled=False,
            tags=scope.tags,
            opts=self.child,
        )
        self.server = name_of(registry).apply(lambda name: f"{name}.azurecr.io")
        given = scope.target.image
        self.tags = {flavor: given or image_name(flavor) for flavor in flavors}
        """Known before the registry exists."""
        self.images: dict[str, pulumi.Input[str]] = {
            flavor: given or pulumi.Output.concat(self.server, "/", tag) for flavor, tag in self.tags.items()
        }
        self.builds: dict[str, list[pulumi.Resource]] = {
            flavor: [] if given else [Image(flavor, tag, registry.id, self.child)] for flavor, tag in self.tags.items()
        }
        self.register_outputs({})

    def build_training_image(self, flavor: str, extras: str) -> pulumi.Output[str]:
        """The address is known only once the build has succeeded."""
        tag = image_name(flavor, extras)
        build = Image(flavor, tag, self._registry.id, self.child, extras)
        return pulumi.Output.all(self.server, build.id).apply(lambda known: f"{known[0]}/{tag}")

    def grant_pull(self, identity: pulumi.Input[str], name: str | None = None) -> pulumi.Resource:
        """`identity` is a managed identity's principal id."""
        return self._scope.grant(Role.ACR_PULL, identity, self._registry.id, self, name)
