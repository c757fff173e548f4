"""Reading and checking everything that a stack is built from, before any resource exists."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pulumi
from pulumi.runtime import config as engine_config

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.release import Release
from tunedock.runtime import split_keys
from tunedock_infra.config import ModelConfig, StackConfig

KEYS_SETTING = "api_keys"
_MINIMUM_KEY_LENGTH = 16


@dataclass(frozen=True)
class Model:
    name: str
    config: ModelConfig
    release: Release

    @property
    def local_archive(self) -> Path:
        return self.release.archive_beside(self.config.release)


@dataclass(frozen=True)
class Settings:
    stack: str
    config: StackConfig
    models: list[Model]

    @property
    def slug(self) -> str:
        """The stack's name, as it can stand in the names of resources."""
        return re.sub(r"[^a-z0-9]+", "-", self.stack.lower())[:30].strip("-")

    @property
    def namespace(self) -> str:
        return self.config.namespace or f"tunedock-{self.slug}"


def read_settings() -> Settings:
    prefix = f"{pulumi.get_project()}:"
    # The language host passes settings in the environment, and the Automation API in memory.
    given = engine_config.get_config_env() | engine_config.CONFIG.get()
    values = {key.removeprefix(prefix): value for key, value in given.items() if key.startswith(prefix)}
    return parse_settings(pulumi.get_stack(), values)


def parse_settings(stack: str, values: dict[str, str]) -> Settings:
    """`values` are as Pulumi holds them: text, with JSON for objects and lists."""
    decoded = {key: _decode(value) for key, value in values.items() if key != KEYS_SETTING and value != ""}
    config = StackConfig.parse(decoded, f"Pulumi.{stack}.yaml")
    return Settings(stack, config, [_load_model(name, model) for name, model in config.models.items()])


def read_api_keys() -> pulumi.Output[list[str]] | None:
    config = pulumi.Config()
    value = config.get(KEYS_SETTING)
    if value is None:
        return None
    remedy = f"Run `pulumi config set --secret {KEYS_SETTING}`, or remove the setting to have a key made."
    if not engine_config.is_config_secret(config.full_key(KEYS_SETTING)):
        raise UserError(f"{KEYS_SETTING} stands in the stack's file in clear. {remedy}")
    keys = split_keys(value)
    if min(map(len, keys), default=0) < _MINIMUM_KEY_LENGTH:
        raise UserError(f"Each of {KEYS_SETTING} needs at least {_MINIMUM_KEY_LENGTH} characters. {remedy}")
    return pulumi.Output.secret(keys)


def _decode(value: str) -> object:
    try:
        return json.loads(value) if value.startswith(("{", "[")) else value
    except ValueError:
        return value


def _load_model(name: str, config: ModelConfig) -> Model:
    key = f"models.{name}.release"
    if config.release.suffix != ".json" or not config.release.is_file():
        raise UserError(f"{key}: there is no release file at {config.release}. Name a .json from `tunedock package`.")
    release = Release.read(config.release)
    if release.archive_format > Manifest.NEWEST_FORMAT:
        raise UserError(
            f"{key}: the archive has format {release.archive_format}, and this tunedock serves formats up to "
            f"{Manifest.NEWEST_FORMAT}. Upgrade tunedock and the serving image."
        )
    return Model(name, config, release)
