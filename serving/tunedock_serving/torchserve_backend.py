"""The model in TorchServe's workers: every encoder, and generators on the embedded engine."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tunedock.server_options import ServerOptions
from tunedock.tasks import get_task
from tunedock_serving import torchserve
from tunedock_serving.archive import Unpacked
from tunedock_serving.gateway.admission import Admission
from tunedock_serving.gateway.batcher import Batcher
from tunedock_serving.gateway.embedded import EmbeddedEngine
from tunedock_serving.gateway.generating import GenerationRoutes
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.gateway.routes import TaskRoutes
from tunedock_serving.gateway.texts import TextRoutes
from tunedock_serving.gateway.workers import CHECK_SECONDS, WorkerPool
from tunedock_serving.limits import Limits
from tunedock_serving.machine import WorkerPlan, this_machine

# A step of generation, however many requests are in it, takes about as long as a pass over this many tokens.
_STEP_TOKENS = 512


@dataclass(frozen=True)
class Workers:
    routes: TaskRoutes
    server: torchserve.TorchServe
    pool: WorkerPool
    plan: WorkerPlan

    @property
    def facts(self) -> dict[str, str]:
        return self.pool.facts | ({"engine": "embedded"} if isinstance(self.routes, GenerationRoutes) else {})

    @property
    def has_started(self) -> bool:
        return self.pool.ready == self.plan.workers

    @property
    def can_answer(self) -> bool:
        return self.pool.ready > 0

    def failure(self) -> str | None:
        return self.server.failure()

    def __str__(self) -> str:
        return str(self.plan)


@contextlib.asynccontextmanager
async def running(
    archive: Unpacked, name: str, options: ServerOptions, metrics: Metrics, scratch: Path
) -> AsyncIterator[Workers]:
    manifest, generates = archive.manifest, get_task(archive.manifest.task).generates
    plan = this_machine().plan_workers(options, archive.model_bytes)
    pool, address = WorkerPool(_STEP_TOKENS if generates else manifest.max_length), scratch / "gateway"
    limits = Limits(options.memory_mib, options.gpu_share / plan.workers, options.max_wait_seconds)
    settings = {"precision": options.precision, "socket": str(address), "limits": limits._asdict()}
    routes: TaskRoutes
    if generates:
        engine = EmbeddedEngine(partial(pool.call, "step"), metrics.batch_size.observe)
        routes = GenerationRoutes(Admission(engine, options, metrics), name, manifest)
    else:
        batcher = Batcher(partial(pool.call, "predict_on"), options, plan, manifest.max_length, metrics)
        routes = TextRoutes(batcher, name, manifest)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback((await asyncio.start_unix_server(pool.attend, address)).close)
        ports = {options.port, options.metrics_port, options.tls_port}
        server = await stack.enter_async_context(torchserve.running(scratch, plan, settings, ports))
        stack.callback(asyncio.create_task(_keep_checking(pool)).cancel)
        yield Workers(routes, server, pool, plan)


async def _keep_checking(pool: WorkerPool) -> None:
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        pool.check()
