"""The life of `tunedock serve`: verify, start, watch, drain."""

import asyncio
import contextlib
import logging
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

import aiohttp
import uvloop
from aiohttp.http import HttpProcessingError

from tunedock.errors import UserError
from tunedock.garbage import resume_collection
from tunedock.schema import check_name
from tunedock.server_options import ServerOptions
from tunedock.tasks import get_task
from tunedock_serving import torchserve, torchserve_backend
from tunedock_serving.archive import Unpacked, unpack
from tunedock_serving.backend import Backend
from tunedock_serving.gateway.canary import Canary
from tunedock_serving.gateway.listeners import listen
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.gateway.routes import Gateway
from tunedock_serving.machine import this_machine
from tunedock_serving.vllm.choice import driver_suits, takes_vllm

_Running = Callable[..., contextlib.AbstractAsyncContextManager[Backend]]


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
    metrics, running = Metrics(), await _choose_backend(archive, options)

    # These close in reverse: the listeners finish their requests while the model is still there to answer them.
    async with contextlib.AsyncExitStack() as stack:
        backend = await stack.enter_async_context(running(archive, name, options, metrics, scratch))
        session = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        canary = Canary(options.canary_url, options.canary_percent, session, metrics) if options.canary_url else None
        gateway = Gateway(name, archive, backend.routes, options, metrics, canary)
        url = await listen(stack, gateway.application(), metrics, options)
        print(f"Loading {name} ({archive.digest[:12]}) for {url}", file=sys.stderr, flush=True)

        announced = False
        while not stop.is_set():
            if failure := backend.failure():
                gateway.answering = False
                raise UserError(f"Cannot serve {path}: {failure}")
            if not announced and backend.has_started:
                gateway.report(facts := backend.facts)
                announced = gateway.answering = True
                print(f"{facts['precision']} on {facts['device']}, {backend}", file=sys.stderr)
                print(f"Ready: {url}/predictions/{name}", flush=True)
            gateway.answering = announced and backend.can_answer
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 0.2)

        gateway.draining = True
        if announced:
            # A load balancer learns of the stop a moment after the pod does, and sends requests until then.
            await asyncio.sleep(options.drain_seconds)


async def _choose_backend(archive: Unpacked, options: ServerOptions) -> _Running:
    if not takes_vllm(archive, options, has_gpu=this_machine().has_gpu and driver_suits()):
        return torchserve_backend.running
    # With no worker to tokenize for it, only this engine brings transformers into the gateway's process.
    running: _Running = await asyncio.to_thread(resolve_name, "tunedock_serving.vllm.backend:running")
    return running
