"""Where archives are kept for pods to read."""

from pathlib import Path

from tunedock_infra.stores.base import Store
from tunedock_infra.stores.folder import FolderStore


def open_store(address: str) -> Store:
    return FolderStore(Path(address).expanduser())
