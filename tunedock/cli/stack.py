"""The commands that make a project, and those that talk to its stacks."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tunedock.cli import jobs
from tunedock.cli.parts import Commands, show
from tunedock.errors import UserError


def add_commands(commands: Commands) -> None:
    parser = commands.add(new, extra="infra")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new folder, or a repository that you have")

    parser = commands.add(ci, extra="infra")
    parser.add_argument("--dev-only", action="store_true", help="leave prod out, where GitHub cannot require approval")

    parser = commands.add(context, extra="infra")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new folder")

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


def new(arguments: Namespace) -> None:
    """Write a Pulumi project of your own, with dev and prod stacks, a recipe and GitHub workflows."""
    from tunedock_infra.commands.new import write_project

    for line in write_project(arguments.folder):
        print(line)


def ci(arguments: Namespace) -> None:
    """Let this project's GitHub repository deploy to Azure. It is safe to run again."""
    from tunedock_infra.commands.ci import set_up_ci

    for line in set_up_ci(arguments.dev_only):
        print(line, flush=True)


def context(arguments: Namespace) -> None:
    """Write the Dockerfiles and all that they copy, to build the serving and training images yourself."""
    from tunedock_infra.commands.context import write_context

    write_context(arguments.folder)
    print(f"In {arguments.folder}, run: docker build --file serving/Dockerfile --tag tunedock-serving .")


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
