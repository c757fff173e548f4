"""Installs programs from conda-forge into a folder, with neither conda nor root.

Usage: conda_install.py FOLDER SPEC...
"""

import asyncio
import sys

import rattler


async def install(folder: str, *specs: str) -> None:
    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, target_prefix=folder, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
