"""A store that is a folder, which the cluster's nodes also see."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tunedock.files import file_digest, replacing
from tunedock_infra.clients.stores.base import Entry, PrunableStore, check_digest, stored_name


@dataclass(frozen=True)
class FolderStore(PrunableStore):
    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    def has(self, digest: str) -> bool:
        return (self.folder / stored_name(digest)).is_file()

    def read(self, name: str) -> Iterator[bytes]:
        with (self.folder / name).open("rb") as file:
            while piece := file.read(2**20):
                yield piece

    def put(self, source: Path, digest: str) -> None:
        # Pods run as another user, whom a strict umask would lock out.
        if not self.folder.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            self.folder.chmod(0o755)
        with replacing(self.folder / stored_name(digest)) as partial:
            shutil.copyfile(source, partial)
            check_digest(source, file_digest(partial), digest)
            partial.chmod(0o644)

    def entries(self) -> list[Entry]:
        files = {path.name: path.stat() for path in self.folder.glob("*") if path.is_file()}
        return [Entry(name, each.st_size, datetime.fromtimestamp(each.st_mtime, UTC)) for name, each in files.items()]

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
