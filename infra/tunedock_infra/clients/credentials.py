"""Signing in to Azure as Pulumi's own provider does, from the same variables. No credential is ever stored."""

import os

import requests
from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.identity import (
    AzureCliCredential,
    ClientAssertionCredential,
    ClientSecretCredential,
    ManagedIdentityCredential,
)

from tunedock.errors import UserError


def credential() -> TokenCredential:
    if os.environ.get("ARM_USE_OIDC") == "true":
        return ClientAssertionCredential(_required("ARM_TENANT_ID"), _required("ARM_CLIENT_ID"), _oidc_token)
    if secret := os.environ.get("ARM_CLIENT_SECRET"):
        return ClientSecretCredential(_required("ARM_TENANT_ID"), _required("ARM_CLIENT_ID"), secret)
    if os.environ.get("ARM_USE_MSI") == "true":
        return ManagedIdentityCredential(client_id=os.environ.get("ARM_CLIENT_ID"))
    return AzureCliCredential(process_timeout=60)


def management_url() -> str:
    return os.environ.get("ARM_RESOURCE_MANAGER_ENDPOINT", "https://management.azure.com")


def explain(error: AzureError) -> str:
    cause = str(error).strip().partition("\n")[0]
    return f"{cause} Run `az login`." if isinstance(error, ClientAuthenticationError) else cause


def _oidc_token() -> str:
    """GitHub's token lasts minutes, less than a cluster takes to start, so each sign-in asks for a new one."""
    if token := os.environ.get("ARM_OIDC_TOKEN"):
        return token
    response = requests.get(
        _required("ACTIONS_ID_TOKEN_REQUEST_URL"),
        params={"audience": "api://AzureADTokenExchange"},
        headers={"Authorization": f"Bearer {_required('ACTIONS_ID_TOKEN_REQUEST_TOKEN')}"},
        timeout=30,
    )
    response.raise_for_status()
    return str(response.json()["value"])


def _required(variable: str) -> str:
    if not os.environ.get(variable):
        raise UserError(f"The ARM_ variables that are set need {variable} beside them. Set it, or unset them.")
    return os.environ[variable]
