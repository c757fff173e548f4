"""Copies into the wheel the top-level files that `tunedock new` and image builds need. pyproject.toml has the rest."""

import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

shipped = runpy.run_path(str(Path("infra/tunedock_infra/shipped.py").absolute()))
FILES = [*shipped["FOR_IMAGES"], *shipped["FOR_PROJECTS"]]


class BuildWithShippedFiles(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        for name in FILES:
            copy = Path(self.build_lib, "tunedock_infra", shipped["FOLDER"], name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(name, copy)

    def get_source_files(self) -> list[str]:
        """What an sdist has to hold."""
        return [*super().get_source_files(), *FILES]


setup(cmdclass={"build_py": BuildWithShippedFiles})
