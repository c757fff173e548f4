"""Hashing and caching files, and writing them so that a crash never leaves half of one."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def file_digest(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder(name: str) -> Path:
    """For what can be made or fetched again. Only its owner may read it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tunedock", name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def partial_name(name: str) -> str:
    """What a file is called while it is being written."""
    return f".{name}.{secrets.token_hex(4)}.partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary path, whose file takes the place of `path` once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(partial_name(path.name))
    try:
        yield partial
        flush_to_disk(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Makes a file, or every file below a folder, survive a loss of power."""
    for item in [path, *path.rglob("*")]:
        if item.is_file():
            with item.open("rb") as file:
                os.fsync(file.fileno())


def visible_files(folder: Path) -> list[Path]:
    """At any depth and in order, without what operating systems and version control leave behind."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(
            part.startswith(".") or part in ("__MACOSX", "Thumbs.db", "desktop.ini")
            for part in path.relative_to(folder).parts
        )
    )
