"""A store that is a folder in a blob container, which is where an Azure ML workspace keeps its assets."""

from typing import Any, ClassVar
from urllib.parse import urlsplit

from azure.storage.blob import BlobBlock, BlobClient, ContainerClient, ExponentialRetry

from tunedock_infra.clients.credentials import credential
from tunedock_infra.clients.stores.azure_storage import AzureStore, retry_policy
from tunedock_infra.clients.stores.base import RANGE_BYTES, Content, stored_name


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

    def _properties(self, name: str) -> Any:
        return self._blob(name).get_blob_properties()

    def _download(self, name: str, offset: int, length: int) -> bytes:
        return self._blob(name).download_blob(offset, length).readall()

    def is_unchanged(self, digest: str) -> bool:
        """Whatever writes a blob's content replaces its metadata too."""
        return bool(self._call(self._properties, stored_name(digest)).metadata.get("verified") == digest)

    def receive(self, content: Content, digest: str) -> None:
        self.receive_as(stored_name(digest), content, digest)

    def receive_as(self, name: str, content: Content, digest: str) -> None:
        """A blob appears only when its blocks are committed, and Azure drops those that never are."""
        blob = self._blob(name)
        # The service checks each block against its MD5.
        self._send(
            content.verified(digest),
            lambda piece, offset: blob.stage_block(f"{offset:016}", piece, validate_content=True),
        )
        blocks = [BlobBlock(f"{at:016}") for at in range(0, content.size, RANGE_BYTES)]
        self._call(blob.commit_block_list, blocks, metadata={"verified": digest})

    def names_under(self, path: str) -> list[str]:
        """The file of that name, or the files in that folder."""
        listed = self._call(lambda: list(self._container.list_blob_names(name_starts_with=self._prefix + path)))
        names = [name.removeprefix(self._prefix) for name in listed]
        return [name for name in names if name.startswith(f"{path}/")] or [name for name in names if name == path]
