"""An Azure ML workspace: one that exists, or a new one with what it depends on."""

from collections.abc import Sequence
from ipaddress import IPv4Network

import pulumi
from azure.mgmt.core.tools import parse_resource_id
from pulumi_azure_native import applicationinsights, authorization, keyvault, operationalinsights, storage
from pulumi_azure_native import machinelearningservices as ml

from tunedock_infra.azure.firewall import firewall
from tunedock_infra.azure.roles import Role
from tunedock_infra.azure.scope import Component, Scope
from tunedock_infra.clients.azureml.api import DATASTORE, STORE_FOLDER, container_url
from tunedock_infra.stack.config.azure import AzureAccount


class Workspace(Component):
    def __init__(
        self, scope: Scope[AzureAccount], existing: str | None, allowed_from: Sequence[IPv4Network] | None
    ) -> None:
        super().__init__("workspace", scope)
        self._invoke = pulumi.InvokeOutputOptions(parent=self)
        self.id = pulumi.Output.from_input(existing) if existing else self._make(scope, allowed_from)
        self.group = self.id.apply(lambda path: str(parse_resource_id(path)["resource_group"]))
        self.name = self.id.apply(lambda path: path.rpartition("/")[2])
        datastore = ml.get_datastore_output(DATASTORE, self.group, self.name, opts=self._invoke)
        # Endpoints can read the default datastore with no role of ours.
        self.store = datastore.properties.apply(lambda found: f"{container_url(found)}/{STORE_FOLDER}")
        pulumi.export("workspace", self.id)
        pulumi.export("registry_store", self.store)
        self.register_outputs({})

    def _make(self, scope: Scope[AzureAccount], allowed_from: Sequence[IPv4Network] | None) -> pulumi.Output[str]:
        target, group, tags = scope.target, scope.group, scope.tags
        kept = pulumi.ResourceOptions(parent=self, retain_on_delete=target.protect_data)
        account = storage.StorageAccount(
            "tunedockml",
            resource_group_name=group,
            kind="StorageV2",
            sku={"name": "Standard_LRS"},
            minimum_tls_version="TLS1_2",
            enable_https_traffic_only=True,
            allow_blob_public_access=False,
            # The workspace itself comes in as one of Azure's trusted services.
            network_rule_set={**firewall(allowed_from), "bypass": "AzureServices"},
            tags=tags,
            opts=kept,
        )
        vault = keyvault.Vault(
            "tunedock",
            resource_group_name=group,
            properties={
                "tenant_id": authorization.get_client_config_output(opts=self._invoke).tenant_id,
                "sku": {"family": "A", "name": keyvault.SkuName.STANDARD},
                "enable_rbac_authorization": True,
            },
            tags=tags,
            opts=kept,
        )
        logs = operationalinsights.Workspace(
            "logs", resource_group_name=group, sku={"name": "PerGB2018"}, retention_in_days=30, tags=tags, opts=kept
        )
        insights = applicationinsights.Component(
            "insights",
            resource_group_name=group,
            kind="web",
            application_type="web",
            workspace_resource_id=logs.id,
            ingestion_mode="LogAnalytics",
            tags=tags,
            opts=kept,
        )
        workspace = ml.Workspace(
            "tunedock",
            resource_group_name=group,
            identity={"type": "SystemAssigned"},
            sku={"name": "Basic"},
            storage_account=account.id,
            key_vault=vault.id,
            application_insights=insights.id,
            public_network_access="Enabled",
            tags=tags,
            # Azure attaches a container registry of its own if anyone builds an environment.
            opts=kept.merge(pulumi.ResourceOptions(ignore_changes=["containerRegistry"])),
        )
        roles = [
            *scope.grant_each(Role.BLOB_WRITER, target.admins, account.id, self.child),
            *scope.grant_each(Role.DATA_SCIENTIST, target.admins, workspace.id, self.child),
        ]
        scope.grant_each(Role.BLOB_READER, target.store_readers, account.id, self.child)
        # This makes every user of the id depend on the role assignments.
        return pulumi.Output.all(workspace.id, *(role.urn for role in roles)).apply(lambda values: str(values[0]))
