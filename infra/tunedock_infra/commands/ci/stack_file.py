"""A stack's file and its state. The Pulumi CLI makes every change, and keeps the file's comments."""

import contextlib
import json
import os
from typing import Any

import tenacity
import yaml

from tunedock.errors import UserError
from tunedock_infra.clients.tools import ask_tool, run_tool
from tunedock_infra.commands.stack import Stack, read_stack_file

RETRY_SECONDS = 15


class StackFile:
    def __init__(self, name: str) -> None:
        self.name, self.path = name, Stack(name).file
        self._environment = dict(os.environ)
        if read_stack_file(self.path).get("target") != "azure" or "location" not in self.azure:
            raise UserError(f"{self.path.name} needs the target azure, and azure.location. Set them.")
        self.location = str(self.azure["location"])

    @property
    def azure(self) -> dict[str, Any]:
        return dict(read_stack_file(self.path).get("azure") or {})

    def refuse_other_state(self, secrets_provider: str) -> None:
        """A second state for a deployed stack would orphan its resources, and a new key would lose its secrets."""
        content = yaml.safe_load(self.path.read_bytes())
        if content.get("secretsprovider") == secrets_provider:
            return
        is_deployed = False
        with contextlib.suppress(UserError):  # Pulumi may be signed in nowhere.
            listed = ask_tool("pulumi", "stack", "ls", "--json", "--non-interactive")
            is_deployed = any(self._is_this(each) and each.get("resourceCount") for each in listed)
        has_secrets = any(isinstance(each, dict) and "secure" in each for each in content["config"].values())
        if is_deployed or has_secrets or content.keys() & {"encryptionsalt", "secretsprovider"}:
            raise UserError(
                f"The stack {self.name} already has a state that CI cannot reach. To start it afresh, run "
                f"`pulumi destroy --stack {self.name}` and `pulumi stack rm {self.name} --preserve-config`, and delete "
                f"the secrets and the encryptionsalt or secretsprovider from {self.path.name}. Nothing was changed."
            )

    def open_state(self, backend_url: str, secrets_provider: str) -> None:
        """Makes the stack in that backend, unless it is there."""
        self._environment |= {"PULUMI_BACKEND_URL": backend_url, "AZURE_TOKEN_CREDENTIALS": "AzureCLICredential"}
        # New roles take up to ten minutes to reach the storage account and the vault.
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_message(
                match=r"(?s).*(\b403\b|Forbidden|AuthorizationPermissionMismatch)"
            ),
            stop=tenacity.stop_after_attempt(40),
            wait=tenacity.wait_fixed(RETRY_SECONDS),
            reraise=True,
        ):
            with attempt:
                if not any(map(self._is_this, json.loads(self._pulumi("stack", "ls", "--json")))):
                    self._pulumi("stack", "init", self.name, "--secrets-provider", secrets_provider, "--no-select")

    def fill_in(self, **settings: str) -> None:
        """Sets those under `azure` that have no value yet."""
        for key, value in settings.items():
            if key not in self.azure:
                self._set(key, value)

    def add(self, key: str, *object_ids: str) -> None:
        """Adds to a list under `azure` those that it lacks."""
        for object_id in object_ids:
            present = [str(each).lower() for each in self.azure.get(key) or []]
            if object_id.lower() not in present:
                self._set(f"{key}[{len(present)}]", object_id)

    def _is_this(self, listed: dict[str, Any]) -> bool:
        return bool(listed["name"].rpartition("/")[2] == self.name)

    def _set(self, path: str, value: str) -> None:
        self._pulumi("config", "set", "--stack", self.name, "--plaintext", "--path", f"azure.{path}", value)

    def _pulumi(self, *arguments: str) -> str:
        return run_tool("pulumi", *arguments, "--non-interactive", environment=self._environment)
