"""Bounding the memory that requests and answers take in the gateway."""

import asyncio
from contextlib import ExitStack

from tunedock_serving.protocol import BUSY, RequestError

# Smaller ones are bounded by their number, and so never wait behind large ones.
_FREE_BYTES = 2**15
# Each keeps its connection's buffers full.
_MOST_WAITING = 128


class ByteBudget:
    def __init__(self, total: int, max_wait_seconds: float) -> None:
        self._total = self._free = total
        self._max_wait, self._waiting, self._freed = max_wait_seconds, 0, asyncio.Event()

    async def reserve(self, size: int, until: ExitStack) -> None:
        """Waits for room, or raises a 429. What is larger than the whole budget gets it alone."""
        if size <= _FREE_BYTES:
            return
        size = min(size, self._total)
        if size > self._free:
            await self._wait_for(size)
        self._free -= size
        until.callback(self._release, size)

    async def _wait_for(self, size: int) -> None:
        if self._waiting >= _MOST_WAITING:
            raise RequestError(429, BUSY)
        self._waiting += 1
        try:
            async with asyncio.timeout(self._max_wait):
                while size > self._free:
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            raise RequestError(429, BUSY) from None
        finally:
            self._waiting -= 1

    def _release(self, size: int) -> None:
        self._free += size
        self._freed.set()
