"""What the stores on Azure share: ranges in parallel, retries, and errors in plain words."""

import sys
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar

import tenacity
from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError, ResourceNotFoundError

from tunedock.errors import UserError
from tunedock_infra.clients.credentials import explain
from tunedock_infra.clients.stores.base import RANGE_BYTES, Content, Store, stored_name

_CONNECTIONS = 8
# A new role takes up to ten minutes to reach the service, and a new firewall rule half a minute.
PROPAGATION_SECONDS = {"AuthorizationPermissionMismatch": 600, "AuthorizationFailure": 45}


def retry_policy(kind: type[Any]) -> Any:
    """Each storage SDK has its own copy of `ExponentialRetry`, which would spend a minute on a failed sign-in."""

    class Policy(kind):  # type: ignore[misc]
        def increment(self, *arguments: Any, error: Exception | None = None, **options: Any) -> bool:
            is_final = isinstance(error, ClientAuthenticationError)
            return not is_final and super().increment(*arguments, error=error, **options)

    return Policy(initial_backoff=0, increment_base=2, retry_total=5, random_jitter_range=1)


class AzureStore(Store):
    """Reached over HTTPS with the caller's Entra identity."""

    REMEDIES: ClassVar[dict[str, str]]
    """By the service's error code."""

    def __init__(self, url: str) -> None:
        self._url = url

    def __str__(self) -> str:
        return self._url

    @abstractmethod
    def _properties(self, name: str) -> Any: ...

    @abstractmethod
    def _download(self, name: str, offset: int, length: int) -> bytes: ...

    def size(self, name: str) -> int:
        return int(self._call(self._properties, name).size)

    def etag(self, digest: str) -> str | None:
        def ask() -> str | None:
            try:
                return str(self._properties(stored_name(digest)).etag)
            except ResourceNotFoundError:
                return None

        return self._call(ask)

    def read(self, name: str) -> Iterator[bytes]:
        size = self.size(name)
        offsets = range(0, size, RANGE_BYTES)
        return _in_parallel(lambda at: self._call(self._download, name, at, min(RANGE_BYTES, size - at)), offsets)

    def _send(self, content: Content, write: Callable[[bytes, int], object]) -> None:
        """Calls `write` with each range of the file and its offset."""

        def send(numbered: tuple[int, bytes]) -> int:
            offset, piece = numbered[0] * RANGE_BYTES, numbered[1]
            self._call(write, piece, offset)
            return offset + len(piece)

        size, reported = content.size, time.monotonic()
        for position in _in_parallel(send, enumerate(content.pieces)):
            if position == size or time.monotonic() - reported > 5:
                # Whole lines, which Pulumi shows as they come.
                print(f"Uploaded {position / size:.0%} of {content.origin} ({size / 1e6:,.0f} MB)", file=sys.stderr)
                reported = time.monotonic()

    def _call[T](self, operation: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """The SDK retries lost connections and 5xx answers. This adds the 403s that go away by themselves."""
        retrying = tenacity.Retrying(
            retry=_may_yet_be_allowed, wait=tenacity.wait_exponential(0.5, max=15), before_sleep=self._report_wait
        )
        try:
            return retrying(operation, *arguments, **options)
        except AzureError as error:
            raise UserError(f"The store {self} failed: {self.REMEDIES.get(_code(error)) or explain(error)}") from None

    def _report_wait(self, state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 3:
            print(f"{self} refuses access. Waiting, in case a new role or rule is on its way.", file=sys.stderr)


def _may_yet_be_allowed(state: tenacity.RetryCallState) -> bool:
    error = state.outcome and state.outcome.exception()
    return time.monotonic() - state.start_time < PROPAGATION_SECONDS.get(_code(error), 0)


def _code(error: object) -> str:
    response: Any = error.response if isinstance(error, HttpResponseError) else None
    return "" if response is None else response.headers.get("x-ms-error-code", "")


def _in_parallel[Item, T](work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
    """Results in order. Unlike `Executor.map`, it runs only a few ahead of its reader, so memory stays flat."""
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        running: deque[Future[T]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) == _CONNECTIONS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
