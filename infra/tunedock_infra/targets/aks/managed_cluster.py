"""The AKS cluster. Nothing about models or their pools goes into it, so changing those never touches it."""

import base64
from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as k8s
import yaml
from pulumi_azure_native import containerservice, managedidentity

from tunedock_infra.azure.roles import Role
from tunedock_infra.azure.scope import Component, Scope, name_of
from tunedock_infra.stack.config.azure import POD_RANGE, SERVICE_RANGE, SYSTEM_POOL, AzureTarget
from tunedock_infra.targets.aks.network import Network
from tunedock_infra.targets.aks.pools import pool_properties

# The Entra application that stands for every AKS API server.
_SERVER_ID = "6dae42f8-4368-4678-94ff-3960e28e3630"


class Aks(Component):
    def __init__(self, scope: Scope[AzureTarget], network: Network) -> None:
        super().__init__("aks", scope)
        target = scope.target
        identity = managedidentity.UserAssignedIdentity(
            "control-plane", resource_group_name=scope.group, tags=scope.tags, opts=self.child
        )
        # Role assignments take minutes to propagate. On the resource group, they can precede the cluster's creation.
        roles = [
            scope.grant(Role.NETWORK_CONTRIBUTOR, identity.principal_id, network.network.id, self),
            *scope.grant_each(Role.CLUSTER_USER, target.admins, scope.group_id, self.child),
            *scope.grant_each(Role.CLUSTER_ADMIN, target.admins, scope.group_id, self.child),
        ]
        system_pool = pool_properties(SYSTEM_POOL, target.system_pool, target.zones, network.subnet.id)
        self.cluster = containerservice.ManagedCluster(
            "aks",
            resource_group_name=scope.group,
            node_resource_group=scope.group.apply(lambda name: f"{name[:70]}-nodes"),
            dns_prefix=scope.slug,
            sku={"name": "Base", "tier": target.tier},
            identity={
                "type": containerservice.ResourceIdentityType.USER_ASSIGNED,
                "user_assigned_identities": [identity.id],
            },
            aad_profile={"managed": True, "enable_azure_rbac": True},
            enable_rbac=True,
            disable_local_accounts=True,
            api_server_access_profile={
                "authorized_ip_ranges": [str(each) for each in target.allowed_from or []],
                # `az aks command invoke` would bypass those ranges.
                "disable_run_command": True,
            },
            oidc_issuer_profile={"enabled": True},
            security_profile={"workload_identity": {"enabled": True}},
            network_profile={
                "network_plugin": "azure",
                "network_plugin_mode": "overlay",
                "network_dataplane": "cilium",
                "network_policy": "cilium",
                "load_balancer_sku": "standard",
                "pod_cidr": str(POD_RANGE),
                "service_cidr": str(SERVICE_RANGE),
                "dns_service_ip": str(SERVICE_RANGE[10]),
            },
            agent_pool_profiles=[
                containerservice.ManagedClusterAgentPoolProfileArgs(name=SYSTEM_POOL, mode="System", **system_pool)
            ],
            auto_upgrade_profile={"upgrade_channel": target.upgrades, "node_os_upgrade_channel": "NodeImage"},
            # A GPU node can take most of the default 15 minutes to install its driver.
            auto_scaler_profile={"max_node_provision_time": "20m"},
            storage_profile={"file_csi_driver": {"enabled": True}},
            workload_auto_scaler_profile={"keda": {"enabled": target.monitoring}},
            azure_monitor_profile={"metrics": {"enabled": target.monitoring}},
            tags=scope.tags,
            opts=pulumi.ResourceOptions(
                parent=self,
                depends_on=roles,
                # AKS chooses and moves the version. Pools in this list cannot be updated through the cluster.
                ignore_changes=["kubernetesVersion", "agentPoolProfiles"],
            ),
        )
        self.name = name_of(self.cluster)
        self.kubelet = self.cluster.identity_profile.apply(
            lambda found: (found or {})["kubeletidentity"].object_id or ""
        )
        credentials = containerservice.list_managed_cluster_user_credentials_output(
            resource_group_name=scope.group,
            resource_name=self.name,
            format="exec",
            opts=pulumi.InvokeOutputOptions(parent=self),
        )
        self.kubeconfig = credentials.kubeconfigs.apply(_kubeconfig)
        # With the identifier, a new kubeconfig for the same cluster replaces nothing.
        self.provider = k8s.Provider(
            "cluster", kubeconfig=self.kubeconfig, cluster_identifier=self.cluster.id, opts=self.child
        )
        self.register_outputs({})


def _kubeconfig(given: Sequence[containerservice.outputs.CredentialResultResponse]) -> str:
    """Holds no secret. It signs in as `az` did, unless kubelogin's AAD_LOGIN_METHOD says otherwise."""
    content = yaml.safe_load(base64.b64decode(given[0].value))
    login = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "kubelogin",
        "args": ["get-token", "--login", "azurecli", "--server-id", _SERVER_ID],
    }
    content["users"] = [{"name": user["name"], "user": {"exec": login}} for user in content["users"]]
    return yaml.safe_dump(content)
