"""The answers that a generator is writing. The gateway asks for one step at a time, so a caller can leave at any."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from tunedock.server_options import ServerOptions
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.protocol import BUSY, RequestError, Result, raise_failure

Step = Callable[..., Awaitable[dict[str, Result]]]


class Streams:
    def __init__(self, step: Step, options: ServerOptions, metrics: Metrics) -> None:
        self._step, self._options, self._metrics = step, options, metrics
        self._keys = map(str, itertools.count())
        self._waiting: dict[str, dict[str, Any]] = {}
        self._active: set[str] = set()
        self._pieces: dict[str, asyncio.Queue[Result]] = {}
        self._stepping: asyncio.Task[None] | None = None
        metrics.queue_depth.set_function(lambda: len(self._waiting))

    @contextlib.contextmanager
    def open(self, request: dict[str, Any]) -> Iterator[AsyncIterator[Result]]:
        """The pieces of one answer. Leaving the block frees its place."""
        if len(self._waiting) >= self._options.max_queue:
            raise RequestError(429, BUSY)
        key = next(self._keys)
        self._waiting[key], self._pieces[key] = request, asyncio.Queue()
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._run())
        try:
            yield self._read(key)
        finally:
            self._waiting.pop(key, None)
            self._active.discard(key)
            del self._pieces[key]

    async def _read(self, key: str) -> AsyncIterator[Result]:
        while True:
            try:
                async with asyncio.timeout(self._options.max_wait_seconds if key in self._waiting else None):
                    piece = await self._pieces[key].get()
            except TimeoutError:
                if key in self._waiting:
                    raise RequestError(429, BUSY) from None
                continue
            raise_failure([piece])
            yield piece
            if "finish_reason" in piece:
                return

    async def _run(self) -> None:
        held = False  # One more step tells the worker to drop what the last caller left.
        while self._active or self._waiting or held:
            keys = list(itertools.islice(self._waiting, self._options.batch_size - len(self._active)))
            new = {key: self._waiting.pop(key) for key in keys}
            self._active.update(new)
            if held := bool(self._active):
                self._metrics.batch_size.observe(len(self._active))
            try:
                pieces = await self._step(keep=list(self._active), new=new)
            except RequestError as error:
                pieces = dict.fromkeys(self._active, error.as_result())
            for key, piece in pieces.items():
                if key in self._active:
                    self._pieces[key].put_nowait(piece)
                    if "finish_reason" in piece or "error" in piece:
                        self._active.remove(key)
