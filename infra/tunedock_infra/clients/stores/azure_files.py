"""A store that is an Azure file share."""

from contextlib import suppress
from datetime import UTC
from typing import Any, ClassVar

from azure.core.exceptions import AzureError, ResourceNotFoundError
from azure.storage.fileshare import ExponentialRetry, ShareClient

from tunedock.errors import UserError
from tunedock.files import partial_name
from tunedock_infra.clients.credentials import credential
from tunedock_infra.clients.stores.azure_storage import AzureStore, retry_policy
from tunedock_infra.clients.stores.base import Content, Entry, PrunableStore, stored_name


class AzureFilesStore(AzureStore, PrunableStore):
    REMEDIES: ClassVar = {
        "AuthorizationPermissionMismatch": "you have no role on it. Add your object id to its stack's azure.admins.",
        "AuthorizationFailure": "its firewall keeps this machine out. Add the address to azure.allowed_from or, for a "
        "machine in the store's own Azure region, its subnet to azure.allowed_subnets.",
        "ShareSizeLimitReached": "it is full. Run `tunedock prune`, or raise azure.store_gib.",
    }

    def __init__(self, url: str) -> None:
        super().__init__(url)
        account_url, _, share = url.rpartition("/")
        retries = retry_policy(ExponentialRetry)
        self._share = ShareClient(
            account_url, share, credential=credential(), token_intent="backup", retry_policy=retries
        )

    def _properties(self, name: str) -> Any:
        return self._share.get_file_client(name).get_file_properties()

    def _download(self, name: str, offset: int, length: int) -> bytes:
        return bytes(self._share.get_file_client(name).download_file(offset, length).readall())

    def is_unchanged(self, digest: str) -> bool:
        found = self._call(self._properties, stored_name(digest))
        return bool(found.metadata.get("verified") == _last_write(found))

    def receive(self, content: Content, digest: str) -> None:
        """The service checks each range against its MD5 and lists those that it has, so nothing is read back."""
        # The service gives a file its whole size before the first byte, so it is uploaded under a temporary name.
        partial = partial_name(stored_name(digest))
        file = self._share.get_file_client(partial)
        self._call(file.create_file, content.size)
        try:
            self._send(
                content.verified(digest),
                lambda piece, offset: file.upload_range(piece, offset, len(piece), validate_content=True),
            )
            ranges = self._call(lambda: list(file.list_ranges()))
            if sum(min(each.end + 1, content.size) - each.start for each in ranges) < content.size:
                raise UserError(f"{content.origin} changed on its way to {self}. Upload it again.")
            # A rename keeps the time of the last write, and a write keeps the metadata.
            metadata = {"verified": _last_write(self._call(self._properties, partial))}
            self._call(file.rename_file, stored_name(digest), overwrite=True, metadata=metadata)
        except BaseException:
            with suppress(AzureError):
                file.delete_file(retry_total=0)
            raise

    def entries(self) -> list[Entry]:
        listed: list[Any] = self._call(lambda: list(self._share.list_directories_and_files(include=["timestamps"])))
        return [
            Entry(each.name, each.size, each.last_modified.replace(tzinfo=UTC))
            for each in listed
            if not each.is_directory
        ]

    def remove(self, name: str) -> None:
        def delete() -> None:
            with suppress(ResourceNotFoundError):
                self._share.get_file_client(name).delete_file()

        self._call(delete)


def _last_write(properties: Any) -> str:
    return str(properties.last_write_time.isoformat())
