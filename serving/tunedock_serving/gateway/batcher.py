"""The queue in front of the workers. It holds requests until a worker is free, so that it can still drop them."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from tunedock.server_options import ServerOptions
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.machine import WorkerPlan
from tunedock_serving.protocol import BUSY, Options, RequestError, Result

# A batch is what a worker gets through in this time, and never fewer tokens than keep a processor's matrix units busy.
_BATCH_SECONDS = 0.05
_LEAST_BUDGET = 256
_BYTES_PER_TOKEN = 4
# A text is tokenized whole, however little of it the model reads.
_BATCH_CHARACTERS = 250_000
# After this long with one batch at a time, a batch gets the threads of all workers. Under load, one each does more.
_QUIET_SECONDS = 0.2


@dataclass(eq=False)
class _Request:
    texts: list[str]
    options: Options
    costs: list[int]
    """The likely number of tokens in each text."""
    unsent_cost: int
    done: asyncio.Future[None]
    sent: int = 0
    results: dict[int, Result] = field(default_factory=dict)


_Batch = list[tuple[_Request, int]]


class Batcher:
    def __init__(
        self,
        send: Callable[..., Awaitable[list[Result]]],
        options: ServerOptions,
        plan: WorkerPlan,
        max_length: int,
        metrics: Metrics,
    ) -> None:
        self._send, self._options, self._plan = send, options, plan
        self._max_length, self._metrics = max_length, metrics
        self._waiting: deque[_Request] = deque()
        self._running: dict[asyncio.Task[None], int] = {}
        """With how many workers' threads each has."""
        self._crowded_at = -math.inf
        self._timer: asyncio.TimerHandle | None = None
        # Moving sums, whose ratio is one worker's speed. They start out as that of a slow processor.
        self._tokens, self._seconds = 100.0, 0.1
        metrics.queue_depth.set_function(lambda: len(self._waiting))

    async def predict(self, texts: list[str], options: Options) -> list[Result]:
        if not texts:
            return []
        costs = [min(self._max_length, len(text.encode()) // _BYTES_PER_TOKEN + 2) for text in texts]
        request = _Request(texts, options, costs, sum(costs), asyncio.get_running_loop().create_future())
        self._admit(request)
        self._waiting.append(request)
        if not self._options.batch_delay_ms or len(self._waiting) >= self._options.batch_size:
            self._dispatch()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._options.batch_delay_ms / 1000, self._dispatch)
        try:
            await request.done
        finally:
            if request.sent < len(texts):  # The caller has gone, or another part of the request failed.
                self._waiting.remove(request)
        return [request.results[index] for index in range(len(texts))]

    def _admit(self, request: _Request) -> None:
        # Requests take turns, so none holds up another by more than that one's own length, or one text.
        turn = max(request.unsent_cost, self._max_length)
        ahead = sum(min(other.unsent_cost, turn) for other in self._waiting)
        wait = ahead * self._seconds / self._tokens / self._plan.workers
        if len(self._waiting) >= self._options.max_queue or wait > self._options.max_wait_seconds:
            raise RequestError(429, BUSY)

    def _dispatch(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        while sum(self._running.values()) < self._plan.workers and (batch := self._take()):
            if self._running or self._waiting:
                self._crowded_at = time.monotonic()
            shares = self._plan.workers if time.monotonic() - self._crowded_at > _QUIET_SECONDS else 1
            task = asyncio.create_task(self._run(batch, shares * self._plan.threads))
            self._running[task] = shares
            task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        if self._running or self._waiting:
            self._crowded_at = time.monotonic()
        self._dispatch()

    def _take(self) -> _Batch:
        """One text from each request in turn. Those that do not fit stay at the front, for the next batch."""
        room = max(_LEAST_BUDGET, self._tokens / self._seconds * _BATCH_SECONDS)
        batch: _Batch = []
        passed_over, characters = [], 0
        while self._waiting and len(batch) < self._options.batch_size and characters < _BATCH_CHARACTERS:
            request = self._waiting.popleft()
            cost = request.costs[request.sent]
            if request.done.done() or (batch and cost > room):
                passed_over.append(request)
                continue
            batch.append((request, request.sent))
            room -= cost
            characters += len(request.texts[request.sent])
            request.unsent_cost -= cost
            request.sent += 1
            if request.sent < len(request.texts):
                self._waiting.append(request)
        self._waiting.extendleft(reversed(passed_over))
        return batch

    async def _run(self, batch: _Batch, threads: int) -> None:
        self._metrics.batch_size.observe(len(batch))
        started = time.perf_counter()
        try:
            items = [(request.texts[index], request.options) for request, index in batch]
            results = await self._send(threads=threads, items=items)
        except Exception as error:
            for request, _ in batch:
                if not request.done.done():
                    request.done.set_exception(error)
            return
        self._tokens = 0.9 * self._tokens + sum(request.costs[index] for request, index in batch)
        self._seconds = 0.9 * self._seconds + time.perf_counter() - started
        for (request, index), result in zip(batch, results, strict=True):
            request.results[index] = result
            if len(request.results) == len(request.texts) and not request.done.done():
                request.done.set_result(None)
