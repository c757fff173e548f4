"""`tunedock prune`: the only thing that removes archives from a store."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tunedock.errors import UserError
from tunedock.schema import DIGEST
from tunedock_infra.clients.stores.base import Entry, PrunableStore
from tunedock_infra.commands.stack import Stack, read_stack_file

# No upload takes this long.
_PARTIAL_AGE = timedelta(days=1)


def prune_store(stack_name: str, days: int, remove: bool) -> list[Entry]:
    """Returns the files that nothing needs."""
    if not 0 <= days <= 10_000:
        raise UserError(f"--older-than takes a number of days from 0 to 10000; got {days}.")
    stack = Stack(stack_name)
    store = stack.store()
    if not isinstance(store, PrunableStore):
        raise UserError(f"Registered model versions point at every archive of {stack_name}, so none is pruned.")
    _require_settled(stack)
    entries, now = store.entries(), datetime.now(UTC)
    # Any digest that is mentioned counts, so a file that this version cannot parse still protects its archive.
    needed = {digest for text in _mentions(stack, days) for digest in re.findall(DIGEST, text)}

    def is_unused(entry: Entry) -> bool:
        if re.fullmatch(rf"\.{DIGEST}\.mar\.\w+\.partial", entry.name):
            return now - entry.written > _PARTIAL_AGE
        archive = re.fullmatch(rf"({DIGEST})\.mar", entry.name)
        return archive is not None and archive[1] not in needed and now - entry.written > timedelta(days=days)

    unused = sorted(filter(is_unused, entries))
    if remove:
        for entry in unused:
            store.remove(entry.name)
    return unused


def _require_settled(stack: Stack) -> None:
    """After a failed rollout, pods still run an archive that the state no longer names."""
    updates = [each for each in stack.ask("history", "--json", "--page-size=100") if each["kind"] == "update"]
    if not updates or updates[0]["result"] != "succeeded":
        raise UserError(
            f"The last update of {stack.name} did not succeed, so older pods may still need their archives. "
            "Run `pulumi up` until it does."
        )


def _mentions(stack: Stack, days: int) -> Iterator[str]:
    yield json.dumps(stack.ask("export"))
    files = {*stack.project.glob("releases/**/*.json")}
    # Other stacks may share this store, or promote from it.
    for stack_file in stack.project.glob("Pulumi.*.yaml"):
        files |= {stack.project / name for name in _release_files(read_stack_file(stack_file))}
    yield from (path.read_text(errors="replace") for path in files if path.is_file())
    yield _recent_changes(stack.project, days)


def _release_files(settings: object) -> Iterator[str]:
    if isinstance(settings, dict):
        for key, value in settings.items():
            yield from [value] if key == "release" and isinstance(value, str) else _release_files(value)


def _recent_changes(project: Path, days: int) -> str:
    """An old archive that was replaced only yesterday is the one that a rollback needs."""
    if shutil.which("git") is None or not any((folder / ".git").exists() for folder in (project, *project.parents)):
        return ""
    command = ["git", "log", "--all", f"--since={days} days ago", "--patch", "--no-color", "--", "*.json"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UserError(f"Cannot tell which releases a rollback may need, because git failed: {done.stderr.strip()}")
    return done.stdout
