"""The container registry, and the serving images that are built in it."""

from collections.abc import Iterable

import pulumi
from pulumi_azure_native import containerregistry

from tunedock_infra.azure.aks import Aks
from tunedock_infra.azure.image_build import image_name
from tunedock_infra.azure.scope import Component, Role, Scope, name_of
from tunedock_infra.resources import Image


class Registry(Component):
    def __init__(self, scope: Scope, aks: Aks, devices: Iterable[str]) -> None:
        super().__init__("registry", scope)
        registry = containerregistry.Registry(
            "tunedock",
            resource_group_name=scope.group,
            sku={"name": "Standard"},
            admin_user_enabled=False,
            anonymous_pull_enabled=False,
            tags=scope.tags,
            opts=self.child,
        )
        self.server = name_of(registry).apply(lambda name: f"{name}.azurecr.io")
        kubelet = aks.cluster.identity_profile.apply(lambda found: (found or {})["kubeletidentity"].object_id or "")
        pull = scope.grant(Role.ACR_PULL, kubelet, registry.id, self)

        self.images: dict[str, pulumi.Input[str]] = {}
        self.needs: dict[str, list[pulumi.Resource]] = {}
        for device in devices:
            self.needs[device] = [pull]
            if scope.target.image:
                self.images[device] = scope.target.image
            else:
                self.images[device] = pulumi.Output.concat(self.server, "/", image_name(device))
                self.needs[device].append(Image(device, image_name(device), registry.id, self.child))
        self.register_outputs({})
