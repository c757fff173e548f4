"""Training on a stack: `--on` for `train` and `tune`, and the commands for their jobs."""

import sys
from argparse import Action, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tunedock.cli.parts import Commands, given_recipe, json_argument, printable, show, show_run


class _OnStack(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, stack: Any, option: str | None = None) -> None:
        vars(namespace).update(on=stack, command=_start, remote_command=self.const, extra="infra")


def add_commands(commands: Commands) -> None:
    for name in ("train", "tune"):
        parser = commands.parser_of(name)
        parser.add_argument("--on", action=_OnStack, const=name, metavar="STACK", help="run on this stack's cluster")

    commands.add(jobs, _stack, json_argument, extra="infra")
    parser = commands.add(attach, _job, _stack, extra="infra")
    parser.add_argument("--out", type=Path, metavar="RUN", help="the run folder (default: runs/NAME)")
    commands.add(cancel, _job, _stack, extra="infra")
    commands.add(discard, _job, _stack, extra="infra")


def _job(parser: ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a name from `tunedock jobs`")


def _stack(parser: ArgumentParser) -> None:
    parser.add_argument("--on", required=True, metavar="STACK", help="a deployed stack, such as dev")


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _start(arguments: Namespace) -> None:
    recipe = given_recipe(arguments)
    from tunedock_infra.commands.jobs import jobs_on

    with jobs_on(arguments.on, _say) as stack:
        show_run(stack.train(recipe, arguments.remote_command, arguments.out))


def jobs(arguments: Namespace) -> None:
    """List a stack's training jobs."""
    from tunedock_infra.commands.jobs import jobs_on

    with jobs_on(arguments.on, _say) as stack:
        found = {job: {"sent": f"{sent:%Y-%m-%dT%H:%MZ}", **status._asdict()} for job, sent, status in stack.listing()}
    if arguments.json:
        show(found, as_json=True)
        return
    lines = [f"{job:{max(map(len, found))}}  {'  '.join(facts.values())}".rstrip() for job, facts in found.items()]
    print("\n".join(map(printable, lines)) or "There are no jobs.")


def attach(arguments: Namespace) -> None:
    """Follow a training job's log, and bring its run folder here when it ends."""
    from tunedock_infra.commands.jobs import jobs_on

    with jobs_on(arguments.on, _say) as stack:
        show_run(stack.attach(arguments.job, arguments.out))


def cancel(arguments: Namespace) -> None:
    """Stop a training job. The command that started it resumes it."""
    from tunedock_infra.commands.jobs import jobs_on

    with jobs_on(arguments.on, _say) as stack:
        stack.cancel(arguments.job)
    print(f"Stopped {arguments.job}.")


def discard(arguments: Namespace) -> None:
    """Remove a training job's data, checkpoints and run from the stack."""
    from tunedock_infra.commands.jobs import jobs_on

    with jobs_on(arguments.on, _say) as stack:
        stack.discard(arguments.job)
    print(f"Removed {arguments.job}.")
