"""The command-line programs that tunedock calls."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunedock.errors import UserError

_INSTALL = {
    "pulumi": "https://www.pulumi.com/docs/install/",
    "az": "https://aka.ms/azure-cli",
    "gh": "https://cli.github.com/",
    "kubectl": "https://kubernetes.io/docs/tasks/tools/",
    "kubelogin": "https://azure.github.io/kubelogin/install.html",
}


def find_tool(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise UserError(f"{name} is not on PATH. Install it from {_INSTALL[name]}")
    return path


def run_tool(name: str, *arguments: str, given: str = "", environment: Mapping[str, str] | None = None) -> str:
    """Returns its standard output. `given` is its standard input."""
    command = [find_tool(name), *arguments]
    done = subprocess.run(command, input=given, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise UserError(f"`{name} {' '.join(arguments[:2])}` failed: {done.stderr.strip().removeprefix('error: ')}")
    return done.stdout


def ask_tool(name: str, *arguments: str) -> Any:
    """Runs a program that prints JSON."""
    return json.loads(run_tool(name, *arguments))


def kubectl_command(outputs: Mapping[str, Any], scratch: Path) -> list[str]:
    """How to call kubectl for the stack with these outputs, for as long as `scratch` lasts."""
    if "kubeconfig" not in outputs:
        return [find_tool("kubectl"), *outputs["kubectl_options"]]
    (scratch / "kubeconfig").write_text(outputs["kubeconfig"])
    return [find_tool("kubectl"), "--kubeconfig", str(scratch / "kubeconfig")]


def run_kubectl(command: list[str], *arguments: str, given: str = "") -> str:
    # A connection that a sleeping laptop left behind would otherwise never end.
    limit = [] if arguments[0] == "delete" else ["--request-timeout=30s"]
    done = subprocess.run([*command, *arguments, *limit], input=given, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`kubectl {arguments[0]}` failed: {done.stderr.strip().removeprefix('error: ')}")
    return done.stdout
