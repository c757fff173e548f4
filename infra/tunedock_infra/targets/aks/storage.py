"""A store on Azure Files, and its volume for the CSI driver."""

import pulumi
import pulumi_kubernetes as k8s
from pulumi_azure_native import storage

from tunedock_infra.azure.firewall import firewall
from tunedock_infra.azure.roles import Role
from tunedock_infra.azure.scope import Component, Scope, name_of
from tunedock_infra.kubernetes.pod import USER
from tunedock_infra.stack.config.azure import AzureTarget
from tunedock_infra.targets.aks.network import Network

_DRIVER = "file.csi.azure.com"
_OWNER, _PROTOCOL = [f"uid={USER}", f"gid={USER}"], ["cache=strict", "nosharesock", "nobrl"]
_MOUNT_OPTIONS = [*_OWNER, "dir_mode=0555", "file_mode=0444", *_PROTOCOL]
# With no cached attributes, one node of a job sees at once the checkpoint that another wrote.
_TRAINING_MOUNT_OPTIONS = [*_OWNER, "dir_mode=0755", "file_mode=0644", *_PROTOCOL, "actimeo=0"]


class FileStore(Component):
    """The archives' store."""

    ACCOUNT, SHARE, FOR_JOBS = "tunedock", "models", False

    def __init__(self, scope: Scope[AzureTarget], network: Network) -> None:
        super().__init__("store", scope)
        self._scope = scope
        target = scope.target
        kept = pulumi.ResourceOptions(parent=self, retain_on_delete=target.protect_data)
        account = storage.StorageAccount(
            self.ACCOUNT,
            resource_group_name=scope.group,
            kind="FileStorage",
            sku={"name": "Premium_ZRS" if target.zones else "Premium_LRS"},
            minimum_tls_version="TLS1_2",
            enable_https_traffic_only=True,
            allow_blob_public_access=False,
            # Nodes mount with the key. This API version cannot turn on SMB with Entra, which would do without.
            allow_shared_key_access=True,
            network_rule_set={
                **firewall(target.allowed_from),
                "bypass": "None",
                "virtual_network_rules": [{"virtual_network_resource_id": network.subnet.id}],
            },
            tags=scope.tags,
            opts=kept,
        )
        self._account = name_of(account)
        service = storage.FileServiceProperties(
            "files",
            resource_group_name=scope.group,
            account_name=self._account,
            file_services_name="default",
            share_delete_retention_policy={"enabled": True, "days": 14},
            opts=kept,
        )
        share = storage.FileShare(
            self.SHARE,
            resource_group_name=scope.group,
            account_name=self._account,
            share_name=self.SHARE,
            share_quota=target.store_gib,
            enabled_protocols="SMB",
            opts=kept.merge(pulumi.ResourceOptions(depends_on=[service])),
        )
        self._share = name_of(share)
        writers = scope.grant_each(Role.FILE_WRITER, target.admins, account.id, self.child)
        scope.grant_each(Role.FILE_READER, [] if self.FOR_JOBS else target.store_readers, account.id, self.child)
        # This makes every user of the URL depend on the role assignments.
        parts = pulumi.Output.all(self._account, self._share, *(role.urn for role in writers))
        self.url = parts.apply(lambda names: f"https://{names[0]}.file.core.windows.net/{names[1]}")
        self.register_outputs({"url": self.url})

    def attach(self, provider: k8s.Provider) -> tuple[pulumi.Output[str], k8s.core.v1.PersistentVolumeSpecArgsDict]:
        """Returns the storage class, and the source of a volume in it."""
        options = pulumi.ResourceOptions(parent=self, provider=provider)
        group = self._scope.group
        keys = storage.list_storage_account_keys_output(
            account_name=self._account, resource_group_name=group, opts=pulumi.InvokeOutputOptions(parent=self)
        )
        name, mount_options = f"{self.ACCOUNT}-store", _TRAINING_MOUNT_OPTIONS if self.FOR_JOBS else _MOUNT_OPTIONS
        # The key opens the whole share for writing, so it is kept out of the pods' namespace.
        secret = k8s.core.v1.Secret(
            name,
            metadata={"name": name, "namespace": "kube-system"},
            string_data={
                "azurestorageaccountname": self._account,
                "azurestorageaccountkey": pulumi.Output.secret(keys.keys.apply(lambda found: found[0].value)),
            },
            opts=options,
        )
        share = {"resourceGroup": group, "storageAccount": self._account, "shareName": self._share}
        storage_class = k8s.storage.v1.StorageClass(
            name,
            provisioner=_DRIVER,
            parameters=share,
            mount_options=mount_options,
            # With Delete, removing a claim would delete the share.
            reclaim_policy="Retain",
            volume_binding_mode="Immediate",
            opts=options,
        )
        return storage_class.metadata.name, {
            "mount_options": mount_options,
            "csi": {
                "driver": _DRIVER,
                "volume_handle": pulumi.Output.format("{}#{}#{}", group, self._account, self._share),
                "volume_attributes": share,
                "read_only": not self.FOR_JOBS,
                "node_stage_secret_ref": {"name": secret.metadata.name, "namespace": "kube-system"},
            },
        }


class TrainingStore(FileStore):
    """In an account of its own, so that no mount, key or role for one store opens the other."""

    ACCOUNT, SHARE, FOR_JOBS = "training", "training", True
