"""The training store: a folder for each job, on a file share or in a folder that the nodes also see."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Protocol

from tunedock.files import partial_name, replacing
from tunedock_infra.clients.stores.azure_files import AzureFilesStore
from tunedock_infra.clients.stores.base import RANGE_BYTES, Content, Entry
from tunedock_infra.clients.stores.folder import FolderStore
from tunedock_infra.kubernetes.pod import USER


class JobStore(Protocol):
    """Names are paths from the store's top."""

    def entries(self) -> list[Entry]:
        """The files at the top."""

    def exists(self, name: str) -> bool: ...

    def read(self, name: str) -> Iterator[bytes]: ...

    def read_from(self, name: str, offset: int) -> bytes:
        """The next piece of a file that may be growing, or not there yet."""

    def write(self, name: str, source: Path) -> None: ...

    def files_under(self, folder: str) -> list[str]: ...

    def remove(self, name: str) -> None: ...

    def remove_folder(self, folder: str) -> None: ...

    def admit_pods(self, folder: str) -> int:
        """Returns the user that pods have to be to write there."""


def open_job_store(address: str, project: Path) -> JobStore:
    return _Share(address) if address.startswith("https://") else _Folder(project / Path(address).expanduser())


class _Folder(FolderStore):
    def exists(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read_from(self, name: str, offset: int) -> bytes:
        if not self.exists(name):
            return b""
        with (self.folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(RANGE_BYTES)

    def write(self, name: str, source: Path) -> None:
        with replacing(self.folder / name) as partial:
            shutil.copyfile(source, partial)

    def files_under(self, folder: str) -> list[str]:
        # A link that a pod made would be followed on this machine.
        paths = [path for path in (self.folder / folder).rglob("*") if path.is_file() and not path.is_symlink()]
        return [path.relative_to(self.folder).as_posix() for path in paths]

    def remove_folder(self, folder: str) -> None:
        if (self.folder / folder).exists():
            shutil.rmtree(self.folder / folder)

    def admit_pods(self, folder: str) -> int:
        """Pods run as the folder's owner, who can then read and remove what they write. They are never root."""
        top = self.folder / folder
        if top.stat().st_uid == 0 and os.name == "posix":
            for path in (top, *top.rglob("*")):
                os.chown(path, USER, USER, follow_symlinks=False)
        return top.stat().st_uid or USER


class _Share(AzureFilesStore):
    REMEDIES: ClassVar = AzureFilesStore.REMEDIES | {
        "ShareSizeLimitReached": "it is full. Run `tunedock discard` on old jobs, or raise azure.store_gib."
    }

    def exists(self, name: str) -> bool:
        return self._call(self._share.get_file_client(name).exists)

    def read_from(self, name: str, offset: int) -> bytes:
        length = min(self.size(name) - offset, RANGE_BYTES) if self.exists(name) else 0
        return self._call(self._download, name, offset, length) if length > 0 else b""

    def write(self, name: str, source: Path) -> None:
        *folders, last = name.split("/")
        for depth in range(len(folders)):
            folder = self._share.get_directory_client("/".join(folders[: depth + 1]))
            if not self._call(folder.exists):
                self._call(folder.create_directory)
        file = self._share.get_file_client("/".join([*folders, partial_name(last)]))
        self._call(file.create_file, source.stat().st_size)
        self._send(
            Content.of(source),
            lambda piece, offset: file.upload_range(piece, offset, len(piece), validate_content=True),
        )
        self._call(file.rename_file, name, overwrite=True)

    def files_under(self, folder: str) -> list[str]:
        return [name for name, is_folder in self._walk(folder) if not is_folder]

    def remove_folder(self, folder: str) -> None:
        for name, is_folder in self._walk(folder):
            if is_folder:
                self._call(self._share.delete_directory, name)
            else:
                self.remove(name)

    def admit_pods(self, folder: str) -> int:
        return USER

    def _walk(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Each name and whether it is a folder's. A folder comes after all that is in it."""
        client = self._share.get_directory_client(folder)
        if self._call(client.exists):
            listed: list[Any] = self._call(lambda: list(client.list_directories_and_files()))
            for each in listed:
                name = f"{folder}/{each.name}"
                yield from self._walk(name) if each.is_directory else [(name, False)]
            yield folder, True
