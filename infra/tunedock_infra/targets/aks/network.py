"""The virtual network that the nodes are in."""

from pulumi_azure_native import network

from tunedock_infra.azure.scope import Component, Scope, name_of
from tunedock_infra.stack.config.azure import AzureTarget


class Network(Component):
    def __init__(self, scope: Scope[AzureTarget]) -> None:
        super().__init__("network", scope)
        addresses = str(scope.target.network)
        self.network = network.VirtualNetwork(
            "network",
            resource_group_name=scope.group,
            address_space={"address_prefixes": [addresses]},
            tags=scope.tags,
            opts=self.child,
        )
        self.subnet = network.Subnet(
            "nodes",
            resource_group_name=scope.group,
            virtual_network_name=name_of(self.network),
            address_prefix=addresses,
            # This is what lets the store's firewall tell the nodes from everyone else.
            service_endpoints=[{"service": "Microsoft.Storage"}],
            opts=self.child,
        )
        self.register_outputs({})
