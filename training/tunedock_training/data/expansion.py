"""Refusing a compressed file that expands far more than real data does, before time or memory goes on it."""

import gzip
import zipfile
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from tunedock.errors import UserError

# Texts shrink to about a third, and chats that all repeat a long system prompt to about a hundredth.
_MOST_TIMES, _MOST_TIMES_FOR_A_WORKBOOK = 300, 100
_ALWAYS_ALLOWED = 64 * 2**20


def refuse_bomb(path: Path, member: str | None) -> None:
    """`member` is set if `path` is a zip archive of one file. Damage is left for the reader to explain."""
    status = path.stat()
    _check(path, member, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=16)
def _check(path: Path, member: str | None, size: int, _modified: int) -> None:
    with path.open("rb") as file, suppress(EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        content: Any = file
        if member:
            archive = zipfile.ZipFile(file)
            _compare(path, archive.getinfo(member).file_size, size, _MOST_TIMES)
            content = archive.open(member)
        if content.peek(2).startswith(b"\x1f\x8b"):
            content = _measured(path, gzip.GzipFile(fileobj=content), file)
        if content.peek(4).startswith(b"PK\x03\x04"):
            parts = zipfile.ZipFile(content).infolist()
            _compare(path, sum(part.file_size for part in parts), size, _MOST_TIMES_FOR_A_WORKBOOK)


def _measured(path: Path, content: gzip.GzipFile, file: IO[bytes]) -> gzip.GzipFile:
    """gzip states no size that can be trusted."""
    while content.read(2**20):
        _compare(path, content.tell(), file.tell(), _MOST_TIMES)
    content.rewind()
    return content


def _compare(path: Path, expanded: int, size: int, most_times: int) -> None:
    if expanded > max(_ALWAYS_ALLOWED, most_times * size):
        raise UserError(
            f"{path} expands to over {_ALWAYS_ALLOWED // 2**20} MiB and {most_times} times its size, which is the "
            "limit. If it really is your data, unpack it or save it as CSV, and name that file."
        )
