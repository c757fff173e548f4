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
from tunedock_serving.gateway.backend import Backend
from tunedock_serving.gateway.batcher import Batcher
from tunedock_serving.gateway.canary import Canary
from tunedock_serving.gateway.embedded import EmbeddedEngine
from tunedock_serving.gateway.generating import GenerationRoutes
from tunedock_serving.gateway.listeners import listen
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.gateway.routes import Gateway, TaskRoutes
from tunedock_serving.gateway.texts import TextRoutes
from tunedock_serving.machine import WorkerPlan, this_machine

# Enough for Java to compile the path that a request takes.
_WARM_UP_CALLS = 40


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
    if get_task(archive.manifest.task).generates:
        if (options.workers or 1) > 1:
            raise UserError("A generator has one worker, whose batch holds every answer. Add replicas, not workers.")
        options = options.model_copy(update={"workers": 1})
    plan = this_machine().plan_workers(options, archive.model_bytes)

    # These close in reverse: the listeners finish their requests while TorchServe is still there to answer them.
    async with contextlib.AsyncExitStack() as stack:
        server = await stack.enter_async_context(torchserve.running(scratch, plan, options.precision))
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=torchserve.RESPONSE_TIMEOUT_SECONDS),
        )
        backend, metrics = Backend(server, await stack.enter_async_context(session)), Metrics()
        canary = Canary(options.canary_url, options.canary_percent, session, metrics) if options.canary_url else None
        routes = _task_routes(name, archive.manifest, backend, options, plan, metrics)
        gateway = Gateway(name, archive, routes, options, metrics, canary)
        url = await listen(stack, gateway.application(), metrics, options)
        print(f"Loading {name} ({archive.digest[:12]}) for {url}", file=sys.stderr, flush=True)

        announced = False
        while not stop.is_set():
            if failure := server.failure():
                gateway.answering = False
                raise UserError(f"Cannot serve {path}: {failure}")
            workers = await backend.ready_workers()
            if not announced and workers == plan.workers:
                for _ in range(_WARM_UP_CALLS):
                    facts = await backend.call("facts")
                gateway.report(facts)
                announced = gateway.answering = True
                print(f"{facts['precision']} on {facts['device']}, {plan}", file=sys.stderr)
                print(f"Ready: {url}/predictions/{name}", flush=True)
            gateway.answering = announced and workers > 0
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 0.5 if announced else 0.2)

        gateway.draining = True
        if announced:
            # A load balancer learns of the stop a moment after the pod does, and sends requests until then.
            await asyncio.sleep(options.drain_seconds)


def _task_routes(
    name: str, manifest: Manifest, backend: Backend, options: ServerOptions, plan: WorkerPlan, metrics: Metrics
) -> TaskRoutes:
    if get_task(manifest.task).generates:
        engine = EmbeddedEngine(partial(backend.call, "step"), metrics.batch_size.observe)
        return GenerationRoutes(Admission(engine, options, metrics), name, manifest)
    batcher = Batcher(partial(backend.call, "predict"), options, plan.workers, manifest.max_length, metrics)
    return TextRoutes(batcher, name, manifest)
