"""A stack as its file and the Pulumi CLI describe it."""

import contextlib
import json
import shutil
import subprocess
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from tunedock.errors import UserError
from tunedock_infra.clients.stores import Store, open_store
from tunedock_infra.targets.loading import parse_settings
from tunedock_infra.workload.settings import Settings

INSTALL = {
    "pulumi": "https://www.pulumi.com/docs/install/",
    "az": "https://aka.ms/azure-cli",
    "kubectl": "https://kubernetes.io/docs/tasks/tools/",
    "kubelogin": "https://azure.github.io/kubelogin/install.html",
}


def find_tool(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise UserError(f"{name} is not on PATH. Install it from {INSTALL[name]}")
    return path


def ask_tool(name: str, *arguments: str) -> Any:
    """Runs a program that prints JSON."""
    done = subprocess.run([find_tool(name), *arguments], capture_output=True, stdin=subprocess.DEVNULL, text=True)
    if done.returncode:
        raise UserError(f"`{name} {' '.join(arguments[:2])}` failed: {done.stderr.strip().removeprefix('error: ')}")
    return json.loads(done.stdout)


def kubectl_command(outputs: dict[str, Any], scratch: Path) -> list[str]:
    """How to call kubectl for the stack with these outputs, for as long as `scratch` lasts."""
    if "kubeconfig" not in outputs:
        return [find_tool("kubectl"), *outputs["kubectl_options"]]
    (scratch / "kubeconfig").write_text(outputs["kubeconfig"])
    return [find_tool("kubectl"), "--kubeconfig", str(scratch / "kubeconfig")]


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
            raise UserError("There is no Pulumi.yaml here or above. Run this in tunedock's folder.")
        self.project = folders[0]

    def settings(self) -> Settings:
        short_name = self.name.rpartition("/")[2]
        path = self.project / f"Pulumi.{short_name}.yaml"
        if not path.is_file():
            known = ", ".join(sorted(each.name[7:-5] for each in self.project.glob("Pulumi.*.yaml")))
            raise UserError(f"There is no {path.name}. The stacks here are: {known}.")
        with contextlib.chdir(self.project):
            return parse_settings(short_name, read_stack_file(path))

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
