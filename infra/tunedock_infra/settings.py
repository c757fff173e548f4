"""Reading and checking everything that a stack is built from, before any resource exists."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

import pulumi
from pulumi.runtime import config as engine_config

from tunedock.errors import UserError
from tunedock.runtime import split_keys
from tunedock_infra.azure.capacity import check_capacity
from tunedock_infra.azureml.capacity import fitted
from tunedock_infra.certificates import KeyPair, check_pair
from tunedock_infra.config import StackConfig
from tunedock_infra.models import Model, load_model

# Pulumi hands over a secret inside an object as plain text, so each of these is a setting of its own.
SECRETS = ("api_keys", "tls_certificate", "tls_key", "hub_token")
_MINIMUM_KEY_LENGTH = 16


@dataclass(frozen=True)
class Settings:
    stack: str
    config: StackConfig
    models: list[Model]

    @property
    def slug(self) -> str:
        """The stack's name, as it can stand in the names of resources."""
        return re.sub(r"[^a-z0-9]+", "-", f"tunedock-{self.stack.lower()}")[:39].strip("-")

    @property
    def namespace(self) -> str:
        return self.config.namespace or self.slug

    @property
    def workloads(self) -> list[Model]:
        return [each for model in self.models for each in model.with_canary]

    @property
    def devices(self) -> list[str]:
        return sorted({model.device for model in self.workloads})


def read_settings() -> Settings:
    prefix = f"{pulumi.get_project()}:"
    # The language host passes settings in the environment, and the Automation API in memory.
    given = engine_config.get_config_env() | engine_config.CONFIG.get()
    values = {key.removeprefix(prefix): value for key, value in given.items() if key.startswith(prefix)}
    return parse_settings(pulumi.get_stack(), values)


def parse_settings(stack: str, values: Mapping[str, object]) -> Settings:
    """Objects and lists may be JSON text, as Pulumi holds them."""
    decoded = {key: _decode(value) for key, value in values.items() if key not in SECRETS and value not in ("", None)}
    config = StackConfig.parse(decoded, f"Pulumi.{stack}.yaml")
    settings = Settings(stack, config, [load_model(name, config) for name in config.models])
    if values.get("hub_token") and not config.jobs:
        raise UserError("hub_token is for training jobs, and this stack runs none. Remove it.")
    if config.azure:
        check_capacity(config.azure, settings.workloads)
    if config.azureml:
        if given := [name for name in SECRETS if values.get(name)]:
            raise UserError(
                f"{given[0]} has no effect on the azureml target, where Azure does keys and TLS. Remove it."
            )
        for model in settings.workloads:
            fitted(model)
    return settings


def read_api_keys() -> pulumi.Output[list[str]] | None:
    value = _read_secret("api_keys")
    if value is None:
        return None
    keys = split_keys(value)
    if min(map(len, keys), default=0) < _MINIMUM_KEY_LENGTH:
        raise UserError(
            f"Each of api_keys needs at least {_MINIMUM_KEY_LENGTH} characters. "
            "Set longer ones, or remove the setting to have a key made."
        )
    return pulumi.Output.secret(keys)


def read_certificate() -> KeyPair | None:
    certificate, key = pulumi.Config().get("tls_certificate"), _read_secret("tls_key")
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise UserError("tls_certificate and tls_key go together. Set both, or neither to have certificates made.")
    return check_pair(KeyPair(certificate, key))


def read_hub_token() -> pulumi.Output[str] | None:
    token = _read_secret("hub_token")
    return pulumi.Output.secret(token.strip()) if token else None


def _read_secret(name: str) -> str | None:
    config = pulumi.Config()
    value = config.get(name)
    if value is not None and not engine_config.is_config_secret(config.full_key(name)):
        raise UserError(f"{name} stands in the stack's file in clear. Run `pulumi config set --secret {name}`.")
    return value


def _decode(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except ValueError:
        return value
