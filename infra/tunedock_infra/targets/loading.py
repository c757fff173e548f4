"""The targets, and reading a stack's settings with its target's checks, before any resource exists."""

import json
from collections.abc import Mapping
from typing import Protocol

from tunedock.errors import UserError
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.stack.secrets import SECRETS
from tunedock_infra.targets import aks, azureml, existing
from tunedock_infra.workload.model import load_model
from tunedock_infra.workload.settings import Settings


class Target(Protocol):
    def place(self, name: str, config: ModelConfig, stack: StackConfig) -> ModelConfig:
        """Fills in the model's settings that depend on where it runs, and refuses those that have no effect there."""

    def check(self, settings: Settings, secrets: list[str]) -> None:
        """Refuses a stack that cannot run as a whole. `secrets` names the secret settings that are given."""

    def deploy(self, settings: Settings) -> None:
        """Registers the resources and outputs. Only this imports a provider's SDK, which takes seconds."""


TARGETS: dict[str, Target] = {"azure": aks, "azureml": azureml, "kubernetes": existing}


def parse_settings(stack: str, values: Mapping[str, object]) -> Settings:
    """Objects and lists may be JSON text, as Pulumi holds them."""
    decoded = {key: _decode(value) for key, value in values.items() if key not in SECRETS and value not in ("", None)}
    config = StackConfig.parse(decoded, f"Pulumi.{stack}.yaml")
    target = TARGETS[config.target]
    settings = Settings(stack, config, [load_model(name, config, target.place) for name in config.models])
    if values.get("hub_token") and not config.jobs:
        raise UserError("hub_token is for training jobs, and this stack runs none. Remove it.")
    target.check(settings, [name for name in SECRETS if values.get(name)])
    return settings


def _decode(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except ValueError:
        return value
