"""Bringing a finished run from the training store to this machine."""

import shutil
from pathlib import Path

from tunedock.errors import UserError
from tunedock.files import flush_to_disk, partial_name
from tunedock.runs import Run, numbered_folders, used_folders
from tunedock_infra.jobs.bundle import RUN, JobRecord
from tunedock_infra.jobs.store import JobStore

_MARK = "job"


def holds(folder: Path, job: str) -> bool:
    """Whether this job's run has been brought there."""
    return (folder / _MARK).is_file() and (folder / _MARK).read_text() == job


def choose_folder(job: str, name: str, out: Path | None) -> Path:
    """`out`, or else the one of runs/NAME, runs/NAME-2 and so on that holds this run, or the first free one."""
    if out is not None:
        if not holds(out, job) and not _is_free(out):
            raise UserError(f"{out} already holds other files. Pass another --out, or delete that folder.")
        return out
    fetched = [folder for folder in used_folders(name) if holds(folder, job)]
    return fetched[0] if fetched else next(filter(_is_free, numbered_folders(name)))


def fetch_run(store: JobStore, job: str, record: JobRecord, folder: Path) -> None:
    """The folder appears only when it is whole."""
    folder = folder.resolve()
    partial = folder.with_name(partial_name(folder.name))
    run = Run(partial)
    try:
        for name in store.files_under(f"{job}/{RUN}"):
            relative = Path(name).relative_to(f"{job}/{RUN}")
            if relative.parts[0] not in (run.checkpoints.name, run.lock_file.name):
                (partial / relative).parent.mkdir(parents=True, exist_ok=True)
                with (partial / relative).open("wb") as file:
                    file.writelines(store.read(name))
        # An adapter needs its base model, which the pod knew by another path.
        run.record().model_copy(update={"base_source": record.base_model}).write(run.record_file)
        (partial / _MARK).write_text(job)
        flush_to_disk(partial)
        if folder.exists():
            folder.rmdir()
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
