"""A store that is an Azure file share."""

from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import Any, ClassVar

from azure.core.exceptions import AzureError, ResourceNotFoundError
from azure.storage.fileshare import ExponentialRetry, ShareClient

from tunedock.errors import UserError
from tunedock.files import file_digest, partial_name
from tunedock_infra.clients.credentials import credential
from tunedock_infra.clients.stores.azure_storage import AzureStore, retry_policy
from tunedock_infra.clients.stores.base import Entry, PrunableStore, check_digest, digest_of, stored_name


class AzureFilesStore(AzureStore, PrunableStore):
    REMEDIES: ClassVar = {
        "AuthorizationPermissionMismatch": "you have no role on it. Add your object id to its stack's azure.admins.",
        "AuthorizationFailure": "its firewall keeps this machine out. Add the address to azure.allowed_from.",
        "ShareSizeLimitReached": "it is full. Run `tunedock prune`, or raise azure.store_gib.",
    }

    def __init__(self, url: str) -> None:
        super().__init__(url)
        account_url, _, share = url.rpartition("/")
        retries = retry_policy(ExponentialRetry)
        self._share = ShareClient(
            account_url, share, credential=credential(), token_intent="backup", retry_policy=retries
        )

    def has(self, digest: str) -> bool:
        return self._call(self._share.get_file_client(stored_name(digest)).exists)

    def _size(self, name: str) -> int:
        return self._share.get_file_client(name).get_file_properties().size

    def _download(self, name: str, offset: int, length: int) -> bytes:
        return bytes(self._share.get_file_client(name).download_file(offset, length).readall())

    def put(self, source: Path, digest: str) -> None:
        check_digest(source, file_digest(source), digest)
        # The service gives a file its whole size before the first byte, so it is uploaded under a temporary name.
        partial = partial_name(stored_name(digest))
        file = self._share.get_file_client(partial)
        self._call(file.create_file, source.stat().st_size)
        try:
            self._send(source, lambda piece, offset: file.upload_range(piece, offset, len(piece)))
            if digest_of(self.read(partial)) != digest:
                raise UserError(f"{source} changed on its way to {self}. Upload it again.")
            self._call(file.rename_file, stored_name(digest), overwrite=True)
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
