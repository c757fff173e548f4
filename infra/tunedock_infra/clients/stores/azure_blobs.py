"""A store that is a folder in a blob container, which is where an Azure ML workspace keeps its assets."""

from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from azure.storage.blob import BlobBlock, BlobClient, ContainerClient, ExponentialRetry

from tunedock.errors import UserError
from tunedock.files import file_digest
from tunedock_infra.clients.credentials import credential
from tunedock_infra.clients.stores.azure_storage import RANGE_BYTES, AzureStore, retry_policy
from tunedock_infra.clients.stores.base import check_digest, stored_name


class AzureBlobStore(AzureStore):
    REMEDIES: ClassVar = {
        "AuthorizationPermissionMismatch": "you have no role on it. Add your object id to its stack's admins, or for "
        "an existing workspace get Storage Blob Data Contributor on its storage account.",
        "AuthorizationFailure": "its firewall keeps this machine out. Have the address allowed.",
    }

    def __init__(self, url: str) -> None:
        super().__init__(url)
        parts = urlsplit(url)
        container, _, self._prefix = f"{parts.path[1:]}/".partition("/")
        retries = retry_policy(ExponentialRetry)
        self._container = ContainerClient(f"https://{parts.netloc}", container, credential(), retry_policy=retries)

    def _blob(self, name: str) -> BlobClient:
        return self._container.get_blob_client(self._prefix + name)

    def has(self, digest: str) -> bool:
        return self._call(self._blob(stored_name(digest)).exists)

    def _size(self, name: str) -> int:
        return self._blob(name).get_blob_properties().size

    def _download(self, name: str, offset: int, length: int) -> bytes:
        return self._blob(name).download_blob(offset, length).readall()

    def put(self, source: Path, digest: str) -> None:
        self.put_as(stored_name(digest), source, digest)

    def put_as(self, name: str, source: Path, digest: str) -> None:
        """A blob appears only when its blocks are committed, and Azure drops those that never are."""
        check_digest(source, file_digest(source), digest)
        blob, before = self._blob(name), source.stat()
        # The service checks each block against its MD5.
        self._send(source, lambda piece, offset: blob.stage_block(f"{offset:016}", piece, validate_content=True))
        if source.stat().st_mtime_ns != before.st_mtime_ns:
            raise UserError(f"{source} changed on its way to {self}. Upload it again.")
        self._call(blob.commit_block_list, [BlobBlock(f"{at:016}") for at in range(0, before.st_size, RANGE_BYTES)])

    def names_under(self, path: str) -> list[str]:
        """The file of that name, or the files in that folder."""
        listed = self._call(lambda: list(self._container.list_blob_names(name_starts_with=self._prefix + path)))
        names = [name.removeprefix(self._prefix) for name in listed]
        return [name for name in names if name.startswith(f"{path}/")] or [name for name in names if name == path]
