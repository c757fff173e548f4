"""The gateway's side of its workers: who is free, and who has hung."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from typing import Any

import psutil

from tunedock_serving import channel
from tunedock_serving.protocol import RequestError
from tunedock_serving.torchserve import RESPONSE_TIMEOUT_SECONDS

CHECK_SECONDS = 0.5
# A call that has had no processor time for this long is stuck. A busy one gets more, the slower its model is.
_STALLED_SECONDS, _LEAST_BUSY_SECONDS = 10, 30
_HEARTBEAT_SECONDS = 2

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Worker:
    process: psutil.Process
    writer: asyncio.StreamWriter
    patience: float
    """The most seconds that one call may take."""
    reply: asyncio.Future[Any] | None = None
    # Time is counted in checks, so that a pause of the gateway itself condemns no worker.
    seconds: float = 0
    """Since its last call began."""
    stalled_seconds: float = 0
    cpu_seconds: float = 0


class WorkerPool:
    def __init__(self, longest_pass: int) -> None:
        """`longest_pass` is the most tokens that a call has to compute at once."""
        self.facts: dict[str, str] = {}
        self._longest_pass = longest_pass
        self._workers: set[_Worker] = set()
        # The last one to be free is the first to be used, since the processor's cache still has its weights.
        self._free: list[_Worker] = []
        self._freed = asyncio.Event()

    @property
    def ready(self) -> int:
        """A worker is ready only once it has replayed the archive's probes."""
        return len(self._workers)

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """The life of one worker's connection."""
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError, psutil.NoSuchProcess):
            hello = await channel.receive_async(reader)
            # The probes have some 170 tokens, so this is over thirty times what the longest pass should take.
            patience = max(_LEAST_BUSY_SECONDS, hello["probe_seconds"] * self._longest_pass / 5)
            worker = _Worker(psutil.Process(hello["pid"]), writer, min(patience, RESPONSE_TIMEOUT_SECONDS))
            self.facts = hello["facts"]
            self._workers.add(worker)
            try:
                while True:
                    self._free.append(worker)
                    self._freed.set()
                    result = await channel.receive_async(reader)
                    if worker.reply is not None and not worker.reply.done():
                        worker.reply.set_result(result)
            finally:
                self._workers.remove(worker)
                self._free = [each for each in self._free if each is not worker]
                if worker.reply is not None and not worker.reply.done():
                    stopped = "The model's worker stopped before it answered. Send the request again."
                    worker.reply.set_exception(RequestError(503, stopped))

    async def call(self, method: str, **arguments: object) -> Any:
        """Runs a method of `WorkerProcess` in whichever worker is free, or is restarted in time."""
        if not self._free:
            try:
                async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                    while not self._free:
                        self._freed.clear()
                        await self._freed.wait()
            except TimeoutError:
                raise RequestError(504, f"The model gave no answer in {RESPONSE_TIMEOUT_SECONDS} seconds.") from None
        reply = asyncio.get_running_loop().create_future()
        self._send(self._free[-1], method, arguments, reply)
        return await reply

    def check(self) -> None:
        """Called every `CHECK_SECONDS`. A worker that has hung is killed, and TorchServe starts another."""
        for worker in self._workers:
            worker.seconds += CHECK_SECONDS
            if worker in self._free:
                if worker.seconds >= _HEARTBEAT_SECONDS:
                    self._send(worker, "check", {}, None)
                continue
            with contextlib.suppress(psutil.NoSuchProcess):
                before, worker.cpu_seconds = worker.cpu_seconds, sum(worker.process.cpu_times()[:2])
                is_working = worker.cpu_seconds > before or worker.process.status() == psutil.STATUS_DISK_SLEEP
                worker.stalled_seconds = 0 if is_working else worker.stalled_seconds + CHECK_SECONDS
                if worker.stalled_seconds >= _STALLED_SECONDS or worker.seconds > worker.patience:
                    logger.warning("A worker has not answered for %.0f seconds, so it is restarted.", worker.seconds)
                    worker.process.kill()

    def _send(self, worker: _Worker, method: str, arguments: object, reply: asyncio.Future[Any] | None) -> None:
        worker.writer.write(channel.frame([method, arguments]))
        self._free.remove(worker)
        worker.reply, worker.seconds, worker.stalled_seconds = reply, 0, 0
