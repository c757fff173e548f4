"""The life of `tunedock serve`: verify, start, watch, drain."""

import asyncio
import contextlib
import logging
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import aiohttp
import uvloop
from aiohttp.http import HttpProcessingError

from tunedock.errors import UserError
from tunedock.garbage import resume_collection
from tunedock.manifest import Manifest
from tunedock.schema import check_name
from tunedock.server_options import ServerOptions
from tunedock.tasks import get_task
from tunedock_serving import torchserve
from tunedock_serving.archive import unpack
from tunedock_serving.gateway.admission import Admission
from tunedock_serving.gateway.batcher import Batcher
from tunedock_serving.gateway.canary import Canary
from tunedock_serving.gateway.embedded import EmbeddedEngine
from tunedock_serving.gateway.generating import GenerationRoutes
from tunedock_serving.gateway.listeners import listen
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.gateway.routes import Gateway, TaskRoutes
from tunedock_serving.gateway.texts import TextRoutes
from tunedock_serving.gateway.workers import CHECK_SECONDS, WorkerPool
from tunedock_serving.limits import Limits
from tunedock_serving.machine import WorkerPlan, this_machine

# A step of generation, however many requests are in it, takes about as long as a pass over this many tokens.
_STEP_TOKENS = 512


def serve_archive(
    path: Path, options: ServerOptions, name: str | None = None, digest: str | None = None, base: Path | None = None
) -> None:
    """Serves until SIGTERM or SIGINT. Raises if the model cannot answer, so that whatever started it knows."""
    try:
        name = name and check_name(name)
    except ValueError as error:
        raise UserError(f"--name: {error}") from None
    resume_collection()  # Or requests' bodies would be kept long after their answers.
    logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
    with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch:
        uvloop.run(_serve(path, Path(scratch), options, name, digest, base))


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp's report of a malformed request quotes the offending line, which may hold a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def _serve(
    path: Path, scratch: Path, options: ServerOptions, name: str | None, digest: str | None, base: Path | None
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Ignored under nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    archive = await asyncio.to_thread(unpack, path, torchserve.model_folder(scratch), digest, base)
    name = name or archive.manifest.name
    if generates := get_task(archive.manifest.task).generates:
        if (options.workers or 1) > 1:
            raise UserError("A generator has one worker, whose batch holds every answer. Add replicas, not workers.")
        options = options.model_copy(update={"workers": 1})
    plan = this_machine().plan_workers(options, archive.model_bytes)

    pool, address = WorkerPool(_STEP_TOKENS if generates else archive.manifest.max_length), scratch / "gateway"
    limits = Limits(options.memory_mib, options.gpu_share / plan.workers, options.max_wait_seconds)
    settings = {"precision": options.precision, "socket": str(address), "limits": limits._asdict()}

    # These close in reverse: the listeners finish their requests while the workers are still there to answer them.
    async with contextlib.AsyncExitStack() as stack:
        stack.callback((await asyncio.start_unix_server(pool.attend, address)).close)
        server = await stack.enter_async_context(torchserve.running(scratch, plan, settings))
        stack.callback(asyncio.create_task(_keep_checking(pool)).cancel)
        session = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        metrics = Metrics()
        canary = Canary(options.canary_url, options.canary_percent, session, metrics) if options.canary_url else None
        routes = _task_routes(name, archive.manifest, pool, options, plan, metrics)
        gateway = Gateway(name, archive, routes, options, metrics, canary)
        url = await listen(stack, gateway.application(), metrics, options)
        print(f"Loading {name} ({archive.digest[:12]}) for {url}", file=sys.stderr, flush=True)

        announced = False
        while not stop.is_set():
            if failure := server.failure():
                gateway.answering = False
                raise UserError(f"Cannot serve {path}: {failure}")
            if not announced and pool.ready == plan.workers:
                gateway.report(pool.facts)
                announced = gateway.answering = True
                print(f"{pool.facts['precision']} on {pool.facts['device']}, {plan}", file=sys.stderr)
                print(f"Ready: {url}/predictions/{name}", flush=True)
            gateway.answering = announced and pool.ready > 0
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 0.2)

        gateway.draining = True
        if announced:
            # A load balancer learns of the stop a moment after the pod does, and sends requests until then.
            await asyncio.sleep(options.drain_seconds)


async def _keep_checking(pool: WorkerPool) -> None:
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        pool.check()


def _task_routes(
    name: str, manifest: Manifest, pool: WorkerPool, options: ServerOptions, plan: WorkerPlan, metrics: Metrics
) -> TaskRoutes:
    if get_task(manifest.task).generates:
        engine = EmbeddedEngine(partial(pool.call, "step"), metrics.batch_size.observe)
        return GenerationRoutes(Admission(engine, options, metrics), name, manifest)
    batcher = Batcher(partial(pool.call, "predict_on"), options, plan, manifest.max_length, metrics)
    return TextRoutes(batcher, name, manifest)
