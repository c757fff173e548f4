"""Where archives are kept for pods to read."""

from pathlib import Path

from tunedock_infra.clients.stores.azure_files import AzureFilesStore
from tunedock_infra.clients.stores.base import Store
from tunedock_infra.clients.stores.folder import FolderStore

__all__ = ["Store", "open_store"]


def open_store(address: str, project: Path = Path()) -> Store:
    """`address` is the URL of a file share or of a folder in a blob container, or a folder relative to the project."""
    if not address.startswith("https://"):
        return FolderStore(project / Path(address).expanduser())
    if address.count("/") == 3:
        return AzureFilesStore(address)
    # Only stacks with a registry pay for this SDK's import.
    from tunedock_infra.clients.stores.azure_blobs import AzureBlobStore

    return AzureBlobStore(address)
