"""The embedded generation engine: our scheduler, in a TorchServe worker that the gateway drives a step at a time."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import cast

from tunedock_serving.gateway.engine import Delta, GenerationRequest
from tunedock_serving.protocol import RequestError, Result, raise_failure

# Tokenizing their prompts holds up the requests that are decoding.
_NEW_PER_STEP = 32

Step = Callable[..., Awaitable[dict[str, list[Result]]]]
"""Calls `Worker.step`."""


class EmbeddedEngine:
    def __init__(self, step: Step, observe_batch_size: Callable[[int], None]) -> None:
        self._step, self._observe_batch_size = step, observe_batch_size
        self._keys = map(str, itertools.count())
        self._new: dict[str, GenerationRequest] = {}
        self._running: dict[str, asyncio.Queue[Result]] = {}
        self._stepping: asyncio.Task[None] | None = None

    async def generate(self, request: GenerationRequest) -> AsyncGenerator[Delta]:
        key, deltas = next(self._keys), asyncio.Queue[Result]()
        self._new[key], self._running[key] = request, deltas
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._run())
        try:
            delta: Result = {}
            while "finish_reason" not in delta:
                raise_failure([delta := await deltas.get()])
                yield cast(Delta, delta)
        finally:
            self._new.pop(key, None)
            self._running.pop(key, None)

    async def _run(self) -> None:
        keys: list[str] = []
        # One more step after the last request tells the worker to free what an aborted one left.
        while self._running or keys:
            new = {key: self._new.pop(key) for key in list(self._new)[:_NEW_PER_STEP]}
            keys = [key for key in self._running if key not in self._new]
            if keys:
                self._observe_batch_size(len(keys))
            try:
                deltas = await self._step(keep=keys, new=new)
            except RequestError as error:
                deltas = {key: [error.as_result()] for key in keys}
            for key in deltas.keys() & self._running.keys():
                for delta in deltas[key]:
                    self._running[key].put_nowait(delta)
                if deltas[key][-1].keys() & {"finish_reason", "error"}:
                    del self._running[key]
