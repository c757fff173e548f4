"""The commands that talk to a stack."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tunedock.cli import jobs
from tunedock.cli.parts import Commands, show
from tunedock.errors import UserError


def add_commands(commands: Commands) -> None:
    commands.add(doctor, _stack_argument, extra="infra")

    parser = commands.add(push, extra="infra")
    parser.add_argument("release", type=Path, metavar="RELEASE", help="a release file, with its archive beside it")
    parser.add_argument("--to", required=True, metavar="STACK", help="a deployed stack, such as dev")

    parser = commands.add(register, extra="infra")
    parser.add_argument("file", type=Path, metavar="FILE", help="training data")
    parser.add_argument("--name", required=True, help="the data asset's name")
    parser.add_argument("--to", required=True, metavar="STACK", help="a deployed stack with a registry")

    commands.add(smoke, _stack_argument, extra="infra")

    parser = commands.add(prune, _stack_argument, extra="infra")
    parser.add_argument("--older-than", type=int, default=30, metavar="DAYS", help="default: %(default)s")
    parser.add_argument("--yes", action="store_true", help="remove the files; without it they are only listed")

    jobs.add_commands(commands)


def _stack_argument(parser: ArgumentParser) -> None:
    parser.add_argument("stack", metavar="STACK", help="a Pulumi stack, such as dev")


def doctor(arguments: Namespace) -> None:
    """Check a stack's settings, tools, sign-in and quota before `pulumi up`."""
    from tunedock_infra.commands.doctor import examine

    problems = 0
    for finding in examine(arguments.stack):
        print(f"{finding.level:8}{finding.text}", flush=True)
        problems += finding.level == "problem"
    if problems:
        raise UserError(f"{problems} of the checks failed. Put right what they name, and run this again.")


def push(arguments: Namespace) -> None:
    """Upload a release's archive to a stack's store without deploying it."""
    from tunedock_infra.commands.push import push_release

    show(push_release(arguments.release, arguments.to))


def register(arguments: Namespace) -> None:
    """Register a data file in a stack's Azure ML workspace, and print its name for recipes."""
    from tunedock_infra.commands.register import register_data

    print(register_data(arguments.file, arguments.name, arguments.to))


def smoke(arguments: Namespace) -> None:
    """Check that each model of a live stack serves its release, and only to callers with a key."""
    from tunedock_infra.commands.smoke import smoke_test

    for line in smoke_test(arguments.stack):
        print(line, flush=True)


def prune(arguments: Namespace) -> None:
    """Remove the archives in a stack's store that nothing needs any more."""
    from tunedock_infra.commands.prune import prune_store

    unused = prune_store(arguments.stack, arguments.older_than, arguments.yes)
    for entry in unused:
        print(f"{entry.name}  {entry.size / 1e6:,.0f} MB  {entry.written:%Y-%m-%d}")
    total = f"{len(unused)} files ({sum(entry.size for entry in unused) / 1e6:,.0f} MB)"
    if not unused:
        print("There is nothing to remove.")
    else:
        print(f"Removed {total}." if arguments.yes else f"Run this again with --yes to remove {total}.")
