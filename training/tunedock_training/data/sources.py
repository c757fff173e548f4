"""Where rows come from: a file, which may be compressed, a folder of texts, or a Hugging Face data set."""

import gzip
import hashlib
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TextIO, cast

from tunedock.errors import UserError
from tunedock.files import file_digest, visible_files
from tunedock.recipe import HUB_PREFIX
from tunedock_training.data.columns import option
from tunedock_training.data.expansion import refuse_bomb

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
    member: str | None = None
    """Set if `file` is a zip archive: the one file in it."""

    def __str__(self) -> str:
        return str(self.name)

    @property
    def suffix(self) -> str:
        return Path((self.member or self.file.name).lower().removesuffix(".gz")).suffix

    def digest(self) -> str:
        if self.file.is_file():
            return file_digest(self.file)
        listing = [(path.relative_to(self.file).as_posix(), file_digest(path)) for path in visible_files(self.file)]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()

    def note(self, message: str) -> None:
        print(f"{self}: {message}", file=sys.stderr)

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                raw: Any = stack.enter_context(self.file.open("rb"))
                if self.member:
                    raw = stack.enter_context(zipfile.ZipFile(raw).open(self.member))
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
            if isinstance(error, zipfile.BadZipFile) and not self.member:
                raise  # A workbook's, whose reader explains it.
            kind = "zip" if self.member else "gzip"
            raise UserError(f"{self} is a damaged {kind} file ({error}). Download or compress it again.") from None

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
    if not path.is_file() and not path.is_dir():
        raise UserError(
            f"There is no file at {path}. Check the path; in a recipe, it starts from the recipe's folder. "
            f"A Hugging Face data set is written {HUB_PREFIX}NAME:SPLIT."
        )
    member = _zipped_file(path) if path.is_file() and zipfile.is_zipfile(path) else None
    if path.is_file():
        refuse_bomb(path, member)
    return Source(path, path, member)


def _zipped_file(path: Path) -> str | None:
    """None for a workbook, which is a zip archive too."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
    except zipfile.BadZipFile:
        return None
    names = [each.filename for each in entries if not re.search(r"(^|/)(\.[^/]|__MACOSX/)|/$", each.filename)]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        return None
    if len(names) != 1:
        listed = ", ".join(repr(name[:60]) for name in names[:3])
        raise UserError(f"{path} holds {len(names)} files ({listed}). Unpack it, and name the file or folder to read.")
    usual = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    if any(each.flag_bits & 1 or each.compress_type not in usual for each in entries):
        raise UserError(f"{path} has a password or an unusual compression. Unpack it, and name the file to read.")
    return names[0]
