"""What every store does."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tunedock.errors import UserError


def stored_name(digest: str) -> str:
    """A file in a store never changes, because its name is its content's hash."""
    return f"{digest}.mar"


class Entry(NamedTuple):
    name: str
    size: int
    written: datetime


class Store(ABC):
    @abstractmethod
    def has(self, digest: str) -> bool:
        """Whether there is a file of that name, without reading it."""

    @abstractmethod
    def read(self, name: str) -> Iterator[bytes]:
        """The file's content, in pieces."""

    @abstractmethod
    def put(self, source: Path, digest: str) -> None:
        """The file gets its name only once it is whole and verified."""

    def is_intact(self, digest: str) -> bool:
        """Whether there is a file of that name with the right content."""
        return self.has(digest) and digest_of(self.read(stored_name(digest))) == digest


class PrunableStore(Store):
    """A store whose archives no registered model version points at, so that unused ones can be removed."""

    @abstractmethod
    def entries(self) -> list[Entry]: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...


def digest_of(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def check_digest(source: object, found: str, expected: str) -> None:
    if found != expected:
        raise UserError(
            f"The archive {source} is corrupt: its SHA-256 is {found}, and its release file says {expected}. "
            "Run `tunedock package` again."
        )
