"""Where archives are kept for pods to read."""

from pathlib import Path

from tunedock_infra.stores.azure_files import AzureFilesStore
from tunedock_infra.stores.base import Store
from tunedock_infra.stores.folder import FolderStore


def open_store(address: str) -> Store:
    """`address` is a file share's URL, or a folder."""
    return AzureFilesStore(address) if address.startswith("https://") else FolderStore(Path(address).expanduser())
