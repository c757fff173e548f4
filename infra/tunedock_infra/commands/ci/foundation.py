"""What a stack needs in Azure before Pulumi can run: a place for its state, a key, and CI's two identities."""

import re
import uuid
from dataclasses import dataclass
from typing import NamedTuple, Self

import tenacity

from tunedock.errors import UserError
from tunedock_infra.azure.roles import Role, definition_id
from tunedock_infra.clients.management import Json, Management, ManagementError

_GROUPS, _STORAGE, _VAULTS = "2024-11-01", "2024-01-01", "2024-11-01"
_IDENTITIES, _ROLES = "2023-01-31", "2022-04-01"
_GITHUB = "https://token.actions.githubusercontent.com"
# A new identity or role definition takes a while to replicate.
_NOT_YET = ("PrincipalNotFound", "RoleDefinitionDoesNotExist")
RETRY_SECONDS = 10


class Account(NamedTuple):
    subscription: str
    tenant: str
    user: str
    """The object id of whoever is signed in."""
    location: str


class Identity(NamedTuple):
    client: str
    principal: str


@dataclass(frozen=True)
class Foundation:
    account: Account
    name: str
    """Of the storage account, the key vault and the deploying identity."""
    group: str
    """Holds those. It is apart from the stack's own group, so that `pulumi destroy` cannot take the state with it."""
    stack_group: str

    @classmethod
    def find(cls, account: Account, stack: str, suffix: str, backend_url: str | None, stack_group: str | None) -> Self:
        """A repository whose workflows have a backend already keeps it."""
        stack_group = stack_group or f"tunedock-{stack}-{suffix}"
        if backend_url is None:
            return cls(account, f"tunedock{stack}{suffix}", f"tunedock-{stack}-{suffix}-ci", stack_group)
        named = re.fullmatch(r"azblob://state\?storage_account=(\w+)", backend_url)
        everywhere = f"/subscriptions/{account.subscription}/providers/Microsoft.Storage/storageAccounts"
        for each in _api(_STORAGE).list(everywhere):
            if named and each["name"] == named[1]:
                return cls(account, each["name"], each["id"].split("/")[4], stack_group)
        raise UserError(
            f"The variable {stack.upper()}_BACKEND_URL is {backend_url}, which is no state account in the subscription "
            f"{account.subscription}. Choose its subscription with `az account set`, or delete the variable."
        )

    @property
    def backend_url(self) -> str:
        return f"azblob://state?storage_account={self.name}"

    @property
    def secrets_provider(self) -> str:
        return f"azurekeyvault://{self.name}.vault.azure.net/keys/pulumi"

    def make(self, deploying_subject: str, previewing_subject: str) -> tuple[Identity, Identity]:
        """Returns the identity that deploys, and the one that previews."""
        own, stacks = self._group_id(self.group), self._group_id(self.stack_group)
        for group in (own, stacks):
            _ensure(_GROUPS, group, {"location": self.account.location})
        self._make_state()
        self._make_key()
        deployer = self._make_identity(self.name, deploying_subject)
        previewer = self._make_identity(f"{self.name}-preview", previewing_subject)
        for role in (Role.BLOB_WRITER, Role.CRYPTO_USER):
            self._grant(self.account.user, role.value, own, "User")
            self._grant(deployer.principal, role.value, own)
        # The stack assigns roles, which a Contributor may not.
        self._grant(deployer.principal, Role.OWNER.value, stacks)
        for role in (Role.READER, Role.CLUSTER_USER):
            self._grant(previewer.principal, role.value, stacks)
        for role_id in (Role.BLOB_READER.value, self._make_decrypting_role()):
            self._grant(previewer.principal, role_id, own)
        return deployer, previewer

    def _group_id(self, group: str) -> str:
        return f"/subscriptions/{self.account.subscription}/resourceGroups/{group}"

    def _id(self, path: str) -> str:
        return f"{self._group_id(self.group)}/providers/Microsoft.{path}"

    def _make_state(self) -> None:
        account = self._id(f"Storage/storageAccounts/{self.name}")
        properties = {"minimumTlsVersion": "TLS1_2", "allowBlobPublicAccess": False, "allowSharedKeyAccess": False}
        kind = {"kind": "StorageV2", "sku": {"name": "Standard_LRS"}}
        _ensure(_STORAGE, account, {"location": self.account.location, "properties": properties, **kind})
        _ensure(_STORAGE, f"{account}/blobServices/default/containers/state", {"properties": {"publicAccess": "None"}})

    def _make_key(self) -> None:
        vault = self._id(f"KeyVault/vaults/{self.name}")
        properties = {
            "tenantId": self.account.tenant,
            "sku": {"family": "A", "name": "standard"},
            "enableRbacAuthorization": True,
            # Without the key, the state's secrets are lost.
            "enablePurgeProtection": True,
        }
        _ensure(_VAULTS, vault, {"location": self.account.location, "properties": properties})
        _ensure(_VAULTS, f"{vault}/keys/pulumi", {"properties": {"kty": "RSA", "keySize": 3072}})

    def _make_identity(self, name: str, subject: str) -> Identity:
        """Of all GitHub's workflow runs, only those with this subject may sign in as it."""
        path, api = self._id(f"ManagedIdentity/userAssignedIdentities/{name}"), _api(_IDENTITIES)
        found = _ensure(_IDENTITIES, path, {"location": self.account.location})["properties"]
        credentials = f"{path}/federatedIdentityCredentials"
        listed = [each for each in api.list(credentials) if each["properties"]["issuer"] == _GITHUB]
        stale = [each for each in listed if each["properties"]["subject"] != subject]
        for each in stale:
            api.delete(f"{credentials}/{each['name']}")
        if stale == listed:
            trust = {"issuer": _GITHUB, "subject": subject, "audiences": ["api://AzureADTokenExchange"]}
            api.put(f"{credentials}/github", {"properties": trust})
        return Identity(found["clientId"], found["principalId"])

    def _make_decrypting_role(self) -> str:
        """Key Vault Crypto User, the least built-in role that can decrypt, can also disable the key."""
        group = self._group_id(self.group)
        role = _stable_id(group, "decrypt")
        properties = {
            "roleName": f"{self.name} state decrypter",
            "type": "CustomRole",
            "permissions": [{"dataActions": ["Microsoft.KeyVault/vaults/keys/decrypt/action"]}],
            "assignableScopes": [group],
        }
        _ensure(_ROLES, self._id(f"Authorization/roleDefinitions/{role}"), {"properties": properties})
        return role

    def _grant(self, principal: str, role: str, scope: str, principal_type: str = "ServicePrincipal") -> None:
        path = f"{scope}/providers/Microsoft.Authorization/roleAssignments/{_stable_id(scope, role, principal)}"
        definition = definition_id(self.account.subscription, role)
        properties = {"principalId": principal, "principalType": principal_type, "roleDefinitionId": definition}
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: getattr(error, "code", "") in _NOT_YET),
            stop=tenacity.stop_after_attempt(30),
            wait=tenacity.wait_fixed(RETRY_SECONDS),
            reraise=True,
        )
        try:
            retrying(_ensure, _ROLES, path, {"properties": properties})
        except ManagementError as error:
            # The same grant, made by hand under another name.
            if error.code != "RoleAssignmentExists":
                raise


def _api(version: str) -> Management:
    return Management(version, "You need the Owner role on the subscription.")


def _ensure(version: str, path: str, body: Json) -> Json:
    """Makes the resource unless it exists, so that changes made to it since then stay."""
    api = _api(version)
    return api.get(path) or api.put(path, body)


def _stable_id(*parts: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, " ".join(parts).lower()))
