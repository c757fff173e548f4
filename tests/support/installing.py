"""Installing tunedock as its users do, with no network: its dependencies are borrowed from the tests' environment."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

_OFFLINE = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-index", "--no-build-isolation"]


def install(requirement, folder):
    """Makes `folder` a virtual environment with that tunedock in it."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib"))
    # Python does not read the .pth files of a folder that is added this way, so the editable tunedock stays out.
    (folder / packages.relative_to(sys.prefix) / "dependencies.pth").write_text(str(packages))
    command = [folder / "bin/python", "-m", "pip", "install", *_OFFLINE, "--ignore-installed", requirement]
    subprocess.run(command, cwd=folder, check=True)
    return folder
