"""Installing tunedock as its users do, with no network: its dependencies are borrowed from the tests' environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

_CHECKOUT = Path(__file__).parents[2]
_OFFLINE = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-index", "--no-build-isolation"]


def copy_source(folder):
    """The working tree without its tests, and without what builds have left in it."""
    left_out = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "*.egg-info")
    top = {"tests", "build", "runs", "releases"}

    def ignore(parent, names):
        return left_out(parent, names) | (top if Path(parent) == _CHECKOUT else set())

    return shutil.copytree(_CHECKOUT, folder, ignore=ignore)


def build_wheel(folder):
    source = copy_source(folder / "source")
    subprocess.run([sys.executable, "-m", "pip", "wheel", *_OFFLINE, "--wheel-dir", folder, source], check=True)
    shutil.rmtree(source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(requirement, folder):
    """Makes `folder` a virtual environment with that tunedock in it."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib"))
    # Python does not read the .pth files of a folder that is added this way, so the editable tunedock stays out.
    (folder / packages.relative_to(sys.prefix) / "dependencies.pth").write_text(str(packages))
    command = [
        folder / "bin/python",
        "-m",
        "pip",
        "install",
        *_OFFLINE,
        "--ignore-installed",
        "--no-compile",
        requirement,
    ]
    subprocess.run(command, cwd=folder, check=True)
    return folder


if __name__ == "__main__":
    install(build_wheel(Path(sys.argv[1])), Path(sys.argv[1], "venv"))
