"""A store that is a folder, which the cluster's nodes also see."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tunedock.files import replacing
from tunedock_infra.clients.stores.base import Content, Entry, PrunableStore, read_file, stored_name


@dataclass(frozen=True)
class FolderStore(PrunableStore):
    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    def etag(self, digest: str) -> str | None:
        path = self.folder / stored_name(digest)
        if not path.is_file():
            return None
        status = path.stat()
        # A copy can keep the modification time, but not the change time.
        return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"

    def read(self, name: str) -> Iterator[bytes]:
        return read_file(self.folder / name)

    def size(self, name: str) -> int:
        return (self.folder / name).stat().st_size

    def receive(self, content: Content, digest: str) -> None:
        # Pods run as another user, whom a strict umask would lock out.
        if not self.folder.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            self.folder.chmod(0o755)
        with replacing(self.folder / stored_name(digest)) as partial:
            with partial.open("wb") as file:
                file.writelines(content.verified(digest).pieces)
            partial.chmod(0o644)

    def entries(self) -> list[Entry]:
        files = {path.name: path.stat() for path in self.folder.glob("*") if path.is_file()}
        return [Entry(name, each.st_size, datetime.fromtimestamp(each.st_mtime, UTC)) for name, each in files.items()]

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
