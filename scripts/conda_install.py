"""Installs programs from conda-forge into a folder, with neither conda nor root."""

import argparse
import asyncio
import os
import sys

import rattler


async def install(folder: str, specs: list[str], runs_at: str | None) -> None:
    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, folder, alternative_target_prefix=runs_at, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--runs-at", help="the folder's path when its programs run, if that differs")
    asyncio.run(install(**vars(parser.parse_args())))
    # rattler's threads cannot be joined, and crash the process if they wake while the interpreter shuts down.
    os._exit(0)
