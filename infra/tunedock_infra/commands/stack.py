"""A stack as its file and the Pulumi CLI describe it."""

import contextlib
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from tunedock.errors import UserError
from tunedock_infra.clients.stores import Store, open_store
from tunedock_infra.clients.tools import ask_tool
from tunedock_infra.targets.loading import parse_settings
from tunedock_infra.workload.settings import Settings


def read_stack_file(path: Path) -> dict[str, Any]:
    """The project's own settings, without their prefix."""
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not YAML: {error}") from None
    config = content.get("config") if isinstance(content, dict) else None
    if not isinstance(config, dict):
        return {}
    named = {str(key).removeprefix("tunedock:"): value for key, value in config.items()}
    return {key: value for key, value in named.items() if ":" not in key}


class Stack:
    def __init__(self, name: str) -> None:
        self.name = name
        folders = [folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / "Pulumi.yaml").is_file()]
        if not folders:
            raise UserError(
                "There is no Pulumi.yaml here or above. Run this in a project, which `tunedock new` writes."
            )
        self.project = folders[0]

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def file(self) -> Path:
        path = self.project / f"Pulumi.{self.short_name}.yaml"
        if not path.is_file():
            known = ", ".join(sorted(each.name[7:-5] for each in self.project.glob("Pulumi.*.yaml")))
            raise UserError(f"There is no {path.name}. The stacks here are: {known}.")
        return path

    def settings(self) -> Settings:
        with contextlib.chdir(self.project):
            return parse_settings(self.short_name, read_stack_file(self.file))

    def ask(self, *arguments: str) -> Any:
        return ask_tool("pulumi", "stack", *arguments, f"--stack={self.name}")

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """Secrets are hidden."""
        outputs: dict[str, Any] = self.ask("output", "--json")
        if "store" not in outputs:
            raise UserError(
                f"The stack {self.name} is not deployed. Run `pulumi up --stack {self.name}`, "
                "which also works with no models."
            )
        return outputs

    def secrets(self) -> dict[str, Any]:
        return dict(self.ask("output", "--json", "--show-secrets"))

    def store(self) -> Store:
        return open_store(self.outputs["store"], self.project)
