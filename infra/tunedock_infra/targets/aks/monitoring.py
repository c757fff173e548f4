"""Managed Prometheus with its alerts and dashboard, and the identity that lets KEDA read it."""

import json
from collections.abc import Sequence

import pulumi
from pulumi_azure_native import alertsmanagement, dashboard, managedidentity, monitor

from tunedock_infra.azure.roles import Role
from tunedock_infra.azure.scope import Component, Scope, name_of
from tunedock_infra.kubernetes.cluster import Prometheus
from tunedock_infra.stack.config.azure import AzureTarget
from tunedock_infra.targets.aks import signals
from tunedock_infra.targets.aks.managed_cluster import Aks

_STREAM = "Microsoft-PrometheusMetrics"


class Monitoring(Component):
    def __init__(self, scope: Scope[AzureTarget], aks: Aks, models: Sequence[str]) -> None:
        super().__init__("monitoring", scope)
        self._scope = scope
        self._workspace = monitor.AzureMonitorWorkspace(
            "metrics", resource_group_name=scope.group, tags=scope.tags, opts=self.child
        )
        self._collect(aks)
        self._alert(models)
        self._dashboard()
        scope.grant_each(Role.METRICS_READER, scope.target.admins, self._workspace.id, self.child)
        self.prometheus = Prometheus(self._workspace.metrics.prometheus_query_endpoint, self._keda_identity(aks))
        self.register_outputs({})

    def _collect(self, aks: Aks) -> None:
        scope = self._scope
        endpoint = monitor.DataCollectionEndpoint(
            "metrics",
            resource_group_name=scope.group,
            kind="Linux",
            network_acls={"public_network_access": "Enabled"},
            tags=scope.tags,
            opts=self.child,
        )
        rule = monitor.DataCollectionRule(
            "metrics",
            resource_group_name=scope.group,
            kind="Linux",
            data_collection_endpoint_id=endpoint.id,
            data_sources={"prometheus_forwarder": [{"name": "cluster", "streams": [_STREAM]}]},
            destinations={"monitoring_accounts": [{"name": "workspace", "account_resource_id": self._workspace.id}]},
            data_flows=[{"streams": [_STREAM], "destinations": ["workspace"]}],
            tags=scope.tags,
            opts=self.child,
        )
        monitor.DataCollectionRuleAssociation(
            "metrics", resource_uri=aks.cluster.id, data_collection_rule_id=rule.id, opts=self.child
        )

    def _alert(self, models: Sequence[str]) -> None:
        scope = self._scope
        actions: list[alertsmanagement.PrometheusRuleGroupActionArgsDict] = []
        if emails := scope.target.alert_emails:
            group = monitor.ActionGroup(
                "alerts",
                resource_group_name=scope.group,
                location="global",
                group_short_name="tunedock",
                enabled=True,
                email_receivers=[{"name": f"email-{at}", "email_address": each} for at, each in enumerate(emails)],
                tags=scope.tags,
                opts=self.child,
            )
            actions.append({"action_group_id": group.id})
        alertsmanagement.PrometheusRuleGroup(
            "models",
            resource_group_name=scope.group,
            scopes=[self._workspace.id],
            enabled=True,
            interval="PT1M",
            rules=[
                {
                    "alert": alert.name,
                    "expression": alert.expression,
                    "for_": f"PT{alert.minutes}M",
                    "severity": alert.severity,
                    "annotations": {"description": alert.summary},
                    "resolve_configuration": {"auto_resolved": True, "time_to_resolve": "PT10M"},
                    "actions": actions,
                    "enabled": True,
                }
                for alert in signals.alerts(models)
            ],
            tags=scope.tags,
            opts=self.child,
        )

    def _dashboard(self) -> None:
        """The portal's built-in Grafana shows it, which unlike a Grafana workspace is free."""
        scope = self._scope
        board = dashboard.Dashboard("models", resource_group_name=scope.group, tags=scope.tags, opts=self.child)
        dashboard.DashboardDefinition(
            "models",
            resource_group_name=scope.group,
            dashboard_name=name_of(board),
            definition_name="default",
            properties={"serialized_data": json.dumps(signals.dashboard(scope.slug))},
            opts=self.child,
        )

    def _keda_identity(self, aks: Aks) -> pulumi.Output[str]:
        scope = self._scope
        identity = managedidentity.UserAssignedIdentity(
            "keda", resource_group_name=scope.group, tags=scope.tags, opts=self.child
        )
        managedidentity.FederatedIdentityCredential(
            "keda",
            resource_group_name=scope.group,
            resource_name_=name_of(identity),
            issuer=aks.cluster.oidc_issuer_profile.apply(lambda profile: profile.issuer_url if profile else ""),
            subject="system:serviceaccount:kube-system:keda-operator",
            audiences=["api://AzureADTokenExchange"],
            opts=self.child,
        )
        scope.grant(Role.METRICS_READER, identity.principal_id, self._workspace.id, self)
        return identity.client_id
