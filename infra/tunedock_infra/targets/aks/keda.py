"""The workload identity with which AKS's KEDA add-on reads Prometheus."""

import pulumi
from pulumi_azure_native import managedidentity

from tunedock_infra.azure.roles import Role
from tunedock_infra.azure.scope import Scope, name_of
from tunedock_infra.kubernetes.scaling import OPERATOR, OPERATOR_NAMESPACE, bind_operator
from tunedock_infra.stack.config.azure import AzureTarget
from tunedock_infra.targets.aks.managed_cluster import Aks


def keda_identity(
    scope: Scope[AzureTarget], aks: Aks, workspace: pulumi.Input[str], parent: pulumi.Resource
) -> tuple[pulumi.Output[str], pulumi.Resource]:
    """Returns its client id, and the resource after which the operator can sign in with it."""
    child = pulumi.ResourceOptions(parent=parent)
    identity = managedidentity.UserAssignedIdentity(
        "keda", resource_group_name=scope.group, tags=scope.tags, opts=child
    )
    federation = managedidentity.FederatedIdentityCredential(
        "keda",
        resource_group_name=scope.group,
        resource_name_=name_of(identity),
        issuer=aks.cluster.oidc_issuer_profile.apply(lambda profile: profile.issuer_url if profile else ""),
        subject=f"system:serviceaccount:{OPERATOR_NAMESPACE}:{OPERATOR}",
        audiences=["api://AzureADTokenExchange"],
        opts=child,
    )
    role = scope.grant(Role.METRICS_READER, identity.principal_id, workspace, parent)
    options = child.merge(pulumi.ResourceOptions(provider=aks.provider, depends_on=[federation, role]))
    return identity.client_id, bind_operator(identity.client_id, options)
