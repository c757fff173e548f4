"""A stack's secret settings."""

import pulumi
from pulumi.runtime import config as engine_config

from tunedock.errors import UserError
from tunedock.runtime import split_keys
from tunedock_infra.stack.certificates import KeyPair, check_pair

# Pulumi hands over a secret inside an object as plain text, so each of these is a setting of its own.
SECRETS = ("api_keys", "tls_certificate", "tls_key", "hub_token")
_MINIMUM_KEY_LENGTH = 16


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
