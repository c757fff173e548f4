"""The Pulumi program."""

import pulumi
from pulumi.runtime import config as engine_config

from tunedock.errors import UserError
from tunedock_infra.targets.loading import TARGETS, describe_engines, parse_settings


def main() -> None:
    prefix = f"{pulumi.get_project()}:"
    # The language host passes settings in the environment, and the Automation API in memory.
    given = engine_config.get_config_env() | engine_config.CONFIG.get()
    values = {key.removeprefix(prefix): value for key, value in given.items() if key.startswith(prefix)}
    try:
        settings = parse_settings(pulumi.get_stack(), values)
        for line in describe_engines(settings):
            pulumi.log.info(line)
        TARGETS[settings.config.target].deploy(settings)
    except UserError as error:
        raise pulumi.RunError(str(error)) from None
