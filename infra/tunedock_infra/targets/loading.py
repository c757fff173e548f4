"""The targets, and reading a stack's settings with its target's checks, before any resource exists."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Protocol

from tunedock.errors import UserError
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.stack.gpus import Gpus
from tunedock_infra.stack.secrets import SECRETS
from tunedock_infra.targets import aks, azureml, existing
from tunedock_infra.workload.model import Model, load_model
from tunedock_infra.workload.options import Changes, Option
from tunedock_infra.workload.planning import Host, describe, obstacle, planned
from tunedock_infra.workload.remedies import changed, remedy
from tunedock_infra.workload.settings import Settings


class Target(Protocol):
    def place(self, name: str, config: ModelConfig, stack: StackConfig) -> ModelConfig:
        """Fills in the model's settings that depend on where it runs, and refuses those that have no effect there."""

    def gpus(self, model: Model, stack: StackConfig) -> Gpus | None:
        """Those of the node or VM that the model is placed on, if it has any and they are known."""

    def shortage(self, model: Model, stack: StackConfig) -> str | None:
        """What one replica lacks there in cores, main memory or disk, in words that follow its name."""

    def options(self, model: Model, stack: StackConfig) -> list[Option]:
        """Where else it could run."""

    def check(self, settings: Settings, secrets: list[str]) -> None:
        """Refuses a stack that cannot run as a whole. `secrets` names the secret settings that are given."""

    def deploy(self, settings: Settings) -> None:
        """Registers the resources and outputs. Only this imports a provider's SDK, which takes seconds."""


TARGETS: dict[str, Target] = {"azure": aks, "azureml": azureml, "kubernetes": existing}


def parse_settings(stack: str, values: Mapping[str, object]) -> Settings:
    """Objects and lists may be JSON text, as Pulumi holds them."""
    decoded = {key: _decode(value) for key, value in values.items() if key not in SECRETS and value not in ("", None)}
    config = StackConfig.parse(decoded, f"Pulumi.{stack}.yaml")
    settings = Settings(stack, config, [_runnable(name, config, decoded) for name in config.models])
    if values.get("hub_token") and not config.jobs:
        raise UserError("hub_token is for training jobs, and this stack runs none. Remove it.")
    TARGETS[config.target].check(settings, [name for name in SECRETS if values.get(name)])
    return settings


def describe_engines(settings: Settings) -> Iterator[str]:
    for model in settings.workloads:
        if model.generates and model.gpus and not model.is_parked:
            yield describe(model, TARGETS[settings.config.target].gpus(model, settings.config))


def _runnable(name: str, config: StackConfig, values: Mapping[str, object]) -> Model:
    model, refusal = _plan(name, config)
    if refusal is None:
        return model
    # A new size for a pool has to suit the pool's other models too.
    to_run = [name, *(other for other in config.models if not _plan(other, config)[1])]

    def works(changes: Changes) -> bool:
        try:
            candidate = StackConfig.parse(changed(values, changes), "The stack")
            return not any(_plan(each, candidate)[1] for each in to_run)
        except UserError:
            return False

    options = TARGETS[config.target].options(model, config)
    raise UserError(f"{refusal} {remedy(name, config.models[name], options, works)}")


def _plan(name: str, config: StackConfig) -> tuple[Model, str | None]:
    """The model with its plan and its canary's, and why one of them cannot run. A parked model need not be able to."""
    target = TARGETS[config.target]
    model = load_model(name, config, target.place)
    host = Host(target.gpus(model, config), bool(config.named_image), partial(target.shortage, stack=config))
    model = planned(replace(model, canary=model.canary and planned(model.canary, host)), host)
    refusals = (f"{each.key} {cause}." for each in model.with_canary if (cause := obstacle(each, host)))
    return model, None if model.is_parked else next(refusals, None)


def _decode(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except ValueError:
        return value
