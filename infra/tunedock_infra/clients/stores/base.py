"""What every store does."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tunedock.errors import UserError

# The largest range that a file share takes in one write.
RANGE_BYTES = 4 * 2**20


def stored_name(digest: str) -> str:
    """A file in a store never changes, because its name is its content's hash."""
    return f"{digest}.mar"


class Entry(NamedTuple):
    name: str
    size: int
    written: datetime


class Content(NamedTuple):
    """A file on its way to a store. It is read once, however large it is."""

    origin: str
    size: int
    pieces: Iterable[bytes]
    """Of `RANGE_BYTES` each, but for the last."""

    @classmethod
    def of(cls, path: Path) -> Content:
        return cls(str(path), path.stat().st_size, read_file(path))

    def verified(self, digest: str) -> Content:
        """Its pieces end in an error unless they have this digest."""

        def pieces() -> Iterator[bytes]:
            found = hashlib.sha256()
            for piece in self.pieces:
                found.update(piece)
                yield piece
            if found.hexdigest() != digest:
                raise UserError(
                    f"The archive {self.origin} is corrupt: its SHA-256 is {found.hexdigest()}, and its release file "
                    f"says {digest}. Run `tunedock package` again."
                )

        return self._replace(pieces=pieces())


class Store(ABC):
    @abstractmethod
    def etag(self, digest: str) -> str | None:
        """A value that changes whenever the file of that name is written, or None if there is no such file."""

    def has(self, digest: str) -> bool:
        """Whether there is a file of that name, without reading it."""
        return self.etag(digest) is not None

    @abstractmethod
    def read(self, name: str) -> Iterator[bytes]:
        """The file's content, in pieces of `RANGE_BYTES`."""

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def receive(self, content: Content, digest: str) -> None:
        """The file gets its name only once it is whole and verified."""

    def put(self, source: Path, digest: str) -> None:
        self.receive(Content.of(source), digest)

    def content(self, digest: str) -> Content:
        name = stored_name(digest)
        return Content(f"{self}/{name}", self.size(name), self.read(name))

    def is_unchanged(self, digest: str) -> bool:
        """True if the store itself shows that nothing has written the file since `receive` verified it."""
        return False

    def is_intact(self, digest: str) -> bool:
        """Whether there is a file of that name with the right content."""
        name = stored_name(digest)
        return self.has(digest) and (self.is_unchanged(digest) or digest_of(self.read(name)) == digest)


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


def read_file(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(RANGE_BYTES):
            yield piece
