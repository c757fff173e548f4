"""Which folder a training goes to, so that it resumes its own run and never overwrites another."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.runs import Run, numbered_folders, used_folders


def choose_run(name: str, fingerprint: str, out: Path | None) -> Run:
    """`out`, or else the first of runs/NAME, runs/NAME-2 and so on that holds this run, or the first free one."""
    if out is not None:
        return _require(Run(out), fingerprint)
    for run in map(Run, used_folders(name)):
        if run.started() and _accepts(run, fingerprint):
            return run
    return next(run for run in map(Run, numbered_folders(name)) if _accepts(run, fingerprint))


@contextmanager
def claimed(run: Run, fingerprint: str) -> Iterator[None]:
    """Holds the folder for one process. The system releases it if that process dies."""
    run.folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(run.lock_file).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is training in {run.folder}. Wait, or pass another --out.") from None
    with held:
        _require(run, fingerprint)
        with replacing(run.fingerprint_file) as partial:
            partial.write_text(fingerprint)
        yield


def _accepts(run: Run, fingerprint: str) -> bool:
    """Whether the folder is unused, or belongs to this very recipe, data and base model."""
    if run.started():
        return run.fingerprint_file.read_text() == fingerprint
    leftovers = run.lock_file.name, f".{run.fingerprint_file.name}"
    return not run.folder.exists() or all(path.name.startswith(leftovers) for path in run.folder.iterdir())


def _require(run: Run, fingerprint: str) -> Run:
    if not _accepts(run, fingerprint):
        held = "a run with another recipe, data or base model" if run.started() else "other files"
        raise UserError(f"{run.folder} already holds {held}. Pass another --out, or delete that folder.")
    return run
