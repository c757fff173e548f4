"""What every store does."""

from abc import ABC, abstractmethod
from pathlib import Path

from tunedock.errors import UserError


def stored_name(digest: str) -> str:
    """A file in a store never changes, because its name is its content's hash."""
    return f"{digest}.mar"


class Store(ABC):
    @abstractmethod
    def has(self, digest: str) -> bool:
        """Whether there is a file of that name, without reading it."""

    @abstractmethod
    def is_intact(self, digest: str) -> bool:
        """Whether there is a file of that name with the right content."""

    @abstractmethod
    def put(self, source: Path, digest: str) -> None:
        """Copies under a temporary name, verifies, and only then renames."""


def check_digest(source: object, found: str, expected: str) -> None:
    if found != expected:
        raise UserError(
            f"The archive {source} is corrupt: its SHA-256 is {found}, and its release file says {expected}. "
            "Run `tunedock package` again."
        )
