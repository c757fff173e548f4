"""The real Pulumi engine, on a scratch copy of the project with a state of its own."""

import contextlib
import os
import runpy
import shutil
import subprocess
import sys

import yaml
from pulumi import automation

from tests.support.models import ROOT

_INLINE_UP = """
import runpy, sys
from pulumi import automation

def program():
    runpy.run_path("__main__.py", run_name="__main__")

options = automation.LocalWorkspaceOptions(work_dir=".")
automation.select_stack(sys.argv[1], project_name="tunedock", program=program, opts=options).up(on_output=print)
"""


class Project:
    def __init__(self, folder, stack="test", program=None):
        """`program` stands in for the project's own."""
        self.folder, self._stack_file = folder, folder / f"Pulumi.{stack}.yaml"
        for name in ("Pulumi.yaml", "__main__.py"):
            if not (folder / name).exists():
                shutil.copy(ROOT / name, folder)
        (folder / "state").mkdir(exist_ok=True)
        self.environment = {
            "PULUMI_BACKEND_URL": (folder / "state").as_uri(),
            "PULUMI_CONFIG_PASSPHRASE": "for tests",
            "PULUMI_RUNTIME_VIRTUALENV": sys.prefix,
            "PULUMI_SKIP_UPDATE_CHECK": "true",
        }
        if not _has_language_host():
            self.environment["PULUMI_HOME"] = str(folder / "home")
        options = automation.LocalWorkspaceOptions(work_dir=str(folder), env_vars=self.environment)
        if _has_language_host() and program is None:
            (folder / ".venv").symlink_to(sys.prefix)
            self.stack = automation.create_or_select_stack(stack, work_dir=str(folder), opts=options)
        else:
            self.stack = automation.create_or_select_stack(
                stack, project_name="tunedock", program=program or _run_entry_point, opts=options
            )

    def configure(self, **settings):
        content = yaml.safe_load(self._stack_file.read_text())
        content["config"] = content.get("config", {}) | {f"tunedock:{key}": value for key, value in settings.items()}
        self._stack_file.write_text(yaml.safe_dump(content))

    def up(self):
        """Returns how many resources had each kind of change."""
        with contextlib.chdir(self.folder):
            return _changes(self.stack.up(color="never").summary.resource_changes)

    def up_from(self, venv):
        """`up` with the tunedock that is installed in another virtual environment."""
        environment = self.shell_environment() | {"PULUMI_RUNTIME_VIRTUALENV": str(venv)}
        if not _has_language_host():
            command = [venv / "bin/python", "-c", _INLINE_UP, self.stack.name]
            subprocess.run(command, cwd=self.folder, env=environment, check=True)
            return
        link = self.folder / ".venv"
        link.unlink()
        link.symlink_to(venv)
        subprocess.run(["pulumi", "up", "--yes", "--skip-preview"], cwd=self.folder, env=environment, check=True)
        link.unlink()
        link.symlink_to(sys.prefix)

    def preview(self):
        with contextlib.chdir(self.folder):
            return _changes(self.stack.preview(color="never").change_summary)

    def refresh(self):
        return _changes(self.stack.refresh(color="never").summary.resource_changes)

    def output(self, name):
        return self.stack.outputs()[name].value

    def state_text(self):
        return "".join(path.read_text() for path in (self.folder / "state").rglob("*.json"))

    def shell_environment(self):
        return os.environ | self.environment

    def enter(self, monkeypatch):
        """Makes this the project that tunedock's commands find."""
        monkeypatch.chdir(self.folder)
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)


def _has_language_host():
    return shutil.which("pulumi-language-python") is not None


def _run_entry_point():
    runpy.run_path("__main__.py", run_name="__main__")


def _changes(counts):
    return {str(getattr(kind, "value", kind)): count for kind, count in counts.items() if kind != "same"}
