"""Where rows come from: a file, gzipped or not, or a Hugging Face data set."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TextIO, cast

from tunedock.errors import UserError
from tunedock.files import file_digest
from tunedock.recipe import HUB_PREFIX
from tunedock_training.data.columns import option

# What spreadsheets and editors save in: Unicode, and the Windows code pages.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 874, 932, 949)),
    *("gb18030", "big5"),
]
_EVIDENCE_BYTES = 100_000


@dataclass(frozen=True)
class Source:
    name: Path
    """What the user called it."""
    file: Path

    def __str__(self) -> str:
        return str(self.name)

    @property
    def suffix(self) -> str:
        return Path(self.file.name.lower().removesuffix(".gz")).suffix

    def digest(self) -> str:
        return file_digest(self.file)

    def note(self, message: str) -> None:
        print(f"{self}: {message}", file=sys.stderr)

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        with self.file.open("rb") as raw:
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise UserError(f"{self} is a damaged gzip file ({error}). Download or compress it again.") from None

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[TextIO]:
        """Lines keep their endings."""
        encoding = encoding or self._encoding
        with self.open_bytes() as raw:
            try:
                file = io.TextIOWrapper(raw, encoding=encoding, newline="")
            except LookupError:
                raise UserError(f"{encoding!r} is not an encoding. Give a Python codec name, such as cp1252.") from None
            try:
                yield file
            except UnicodeError as error:
                found = isinstance(error, UnicodeDecodeError) and error.object[max(error.start - 30, 0) : error.end + 9]
                raise UserError(
                    f"{self} is not {encoding} text throughout (at {found or 'its start'!r}). "
                    f"Save it as UTF-8, or name its encoding with {option('encoding')}."
                ) from None

    @cached_property
    def _encoding(self) -> str:
        """Judged from the lines that are not plain ASCII, since the others say nothing about it."""
        evidence = bytearray()
        with self.open_bytes() as raw:
            while len(evidence) < _EVIDENCE_BYTES and (block := raw.read(2**16)):
                if not block.isascii() or 0 in block:
                    evidence += b"".join(line for line in block.splitlines(True) if not line.isascii() or 0 in line)
        # A guess would garble all of a UTF-8 file for the sake of a few bad bytes, which reading it points out instead.
        text = evidence.decode(errors="surrogateescape")
        if "\0" not in text and len(re.findall("[\udc80-\udcff]", text)) * 2 <= len(re.findall("[^\0-\x7f]", text)):
            return "utf-8"
        import chardet

        encoding = chardet.detect(evidence, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
        if not encoding.lower().startswith("utf"):
            self.note(f"not UTF-8, so read as {encoding}. If letters come out wrong, set {option('encoding')}.")
        return encoding


def find_source(path: Path) -> Source:
    if str(path).startswith(HUB_PREFIX):
        from tunedock_training.data.hub import fetch_split

        return Source(path, fetch_split(str(path)))
    if not path.is_file():
        raise UserError(
            f"There is no file at {path}. Check the path; in a recipe, it starts from the recipe's folder. "
            f"A Hugging Face data set is written {HUB_PREFIX}NAME:SPLIT."
        )
    return Source(path, path)
