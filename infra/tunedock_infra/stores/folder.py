"""A store that is a folder, which the cluster's nodes also see."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from tunedock.files import file_digest, replacing
from tunedock_infra.stores.base import Store, check_digest, stored_name


@dataclass(frozen=True)
class FolderStore(Store):
    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    def has(self, digest: str) -> bool:
        return (self.folder / stored_name(digest)).is_file()

    def is_intact(self, digest: str) -> bool:
        return self.has(digest) and file_digest(self.folder / stored_name(digest)) == digest

    def put(self, source: Path, digest: str) -> None:
        # Pods run as another user, whom a strict umask would lock out.
        if not self.folder.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            self.folder.chmod(0o755)
        with replacing(self.folder / stored_name(digest)) as partial:
            shutil.copyfile(source, partial)
            check_digest(source, file_digest(partial), digest)
            partial.chmod(0o644)
