"""The queue in front of a generation engine, which is the same for every engine."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from tunedock.server_options import ServerOptions
from tunedock_serving.gateway.engine import Delta, GenerationEngine, GenerationRequest
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.protocol import BUSY, RequestError


class Admission:
    """An engine that lets `batch_size` requests through to another at once, in the order of their arrival."""

    def __init__(self, engine: GenerationEngine, options: ServerOptions, metrics: Metrics) -> None:
        self._engine, self._options = engine, options
        self._places, self._waiting = asyncio.Semaphore(options.batch_size), 0
        metrics.queue_depth.set_function(lambda: self._waiting)

    async def generate(self, request: GenerationRequest) -> AsyncGenerator[Delta]:
        if self._waiting >= self._options.max_queue:
            raise RequestError(429, BUSY)
        self._waiting += 1
        try:
            async with asyncio.timeout(self._options.max_wait_seconds):
                await self._places.acquire()
        except TimeoutError:
            raise RequestError(429, BUSY) from None
        finally:
            self._waiting -= 1
        try:
            async with aclosing(self._engine.generate(request)) as deltas:
                async for delta in deltas:
                    yield delta
        finally:
            self._places.release()
