"""Where archives are kept for pods to read."""

from pathlib import Path

from tunedock_infra.stores.azure_files import AzureFilesStore
from tunedock_infra.stores.base import Store
from tunedock_infra.stores.folder import FolderStore

__all__ = ["Store", "open_store"]


def open_store(address: str, project: Path = Path()) -> Store:
    """`address` is a file share's URL, or a folder, which may be relative to the project's."""
    if address.startswith("https://"):
        return AzureFilesStore(address)
    return FolderStore(project / Path(address).expanduser())
