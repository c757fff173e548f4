"""A store that is an Azure file share, reached over HTTPS with the caller's Entra identity."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import Any, TypeVar

import tenacity
from azure.core.exceptions import AzureError, HttpResponseError, ResourceNotFoundError
from azure.storage.fileshare import ExponentialRetry, ShareClient

from tunedock.errors import UserError
from tunedock.files import file_digest, partial_name
from tunedock_infra.azure.credentials import credential, explain
from tunedock_infra.stores.base import Entry, Store, check_digest, digest_of, stored_name

# The largest range that the service takes in one write.
_RANGE_BYTES = 4 * 2**20
_CONNECTIONS = 8
# A new role takes up to ten minutes to reach the service, and a new firewall rule half a minute.
PATIENCE_SECONDS = {"AuthorizationPermissionMismatch": 600, "AuthorizationFailure": 45}

T = TypeVar("T")


class AzureFilesStore(Store):
    def __init__(self, url: str) -> None:
        self._url = url
        account_url, _, share = url.rpartition("/")
        self._share = ShareClient(
            account_url,
            share,
            credential=credential(),
            token_intent="backup",
            retry_policy=ExponentialRetry(initial_backoff=0, increment_base=2, retry_total=5, random_jitter_range=1),
        )

    def __str__(self) -> str:
        return self._url

    def has(self, digest: str) -> bool:
        return self._call(self._share.get_file_client(stored_name(digest)).exists)

    def read(self, name: str) -> Iterator[bytes]:
        file = self._share.get_file_client(name)

        def download(offset: int) -> bytes:
            return bytes(self._call(lambda: file.download_file(offset, min(_RANGE_BYTES, size - offset)).readall()))

        size = self._call(file.get_file_properties).size
        return _in_parallel(download, range(0, size, _RANGE_BYTES))

    def put(self, source: Path, digest: str) -> None:
        check_digest(source, file_digest(source), digest)
        size = source.stat().st_size
        # The service gives a file its whole size before the first byte, so only its name can tell that it is whole.
        partial = partial_name(stored_name(digest))
        file = self._share.get_file_client(partial)

        def upload(offset: int) -> int:
            with source.open("rb") as local:
                local.seek(offset)
                piece = local.read(_RANGE_BYTES)
            self._call(file.upload_range, piece, offset, len(piece))
            return offset + len(piece)

        self._call(file.create_file, size)
        try:
            _report_progress(source.name, _in_parallel(upload, range(0, size, _RANGE_BYTES)), size)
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

    def _call(self, operation: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """The SDK retries lost connections and 5xx answers. This adds the 403s that go away by themselves."""
        retrying = tenacity.Retrying(
            retry=_may_yet_be_allowed, wait=tenacity.wait_exponential(0.5, max=15), before_sleep=self._report_wait
        )
        try:
            return retrying(operation, *arguments, **options)
        except AzureError as error:
            raise UserError(f"The store {self} failed: {_explain(error)}") from None

    def _report_wait(self, state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 3:
            print(f"{self} refuses access. Waiting, in case a new role or rule is on its way.", file=sys.stderr)


def _may_yet_be_allowed(state: tenacity.RetryCallState) -> bool:
    error = state.outcome and state.outcome.exception()
    patience = PATIENCE_SECONDS.get(_code(error), 0)
    return time.monotonic() - state.start_time < patience


def _code(error: object) -> str:
    response: Any = error.response if isinstance(error, HttpResponseError) else None
    return "" if response is None else response.headers.get("x-ms-error-code", "")


def _explain(error: AzureError) -> str:
    return {
        "AuthorizationPermissionMismatch": "you have no role on it. Add your object id to its stack's azure.admins.",
        "AuthorizationFailure": "its firewall keeps this machine out. Add the address to azure.allowed_from.",
        "ShareSizeLimitReached": "it is full. Run `tunedock prune`, or raise azure.store_gib.",
    }.get(_code(error)) or explain(error)


def _in_parallel(work: Callable[[int], T], offsets: range) -> Iterator[T]:
    """Results in order. Unlike `Executor.map`, it runs only a few ahead of its reader, so memory stays flat."""
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        running: deque[Future[T]] = deque()
        for offset in offsets:
            running.append(pool.submit(work, offset))
            if len(running) == _CONNECTIONS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _report_progress(name: str, positions: Iterable[int], size: int) -> None:
    """Whole lines, which Pulumi shows as they come."""
    reported = time.monotonic()
    for position in positions:
        if position == size or time.monotonic() - reported > 5:
            print(f"Uploaded {position / size:.0%} of {name} ({size / 1e6:,.0f} MB)", file=sys.stderr, flush=True)
            reported = time.monotonic()
