"""The life of `tunedock serve`: verify, start, watch, drain."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import tempfile
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError

from tunedock.errors import UserError
from tunedock.schema import check_name
from tunedock_serving import torchserve
from tunedock_serving.archive import unpack
from tunedock_serving.gateway.backend import Backend
from tunedock_serving.gateway.routes import Gateway
from tunedock_serving.options import ServerOptions


def serve_archive(path: Path, options: ServerOptions, name: str | None = None, digest: str | None = None) -> None:
    """Serves until SIGTERM or SIGINT. Raises if the model cannot answer, so that whatever started it knows."""
    try:
        name = name and check_name(name)
    except ValueError as error:
        raise UserError(f"--name: {error}") from None
    logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
    with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch:
        uvloop.run(_serve(path, Path(scratch), options, name, digest))


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp's report of a malformed request quotes the offending line, which may hold a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def _serve(path: Path, scratch: Path, options: ServerOptions, name: str | None, digest: str | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Ignored under nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    archive = await asyncio.to_thread(unpack, path, torchserve.model_folder(scratch), digest)
    name = name or archive.manifest.name

    # These close in reverse: the listeners finish their requests while TorchServe is still there to answer them.
    async with contextlib.AsyncExitStack() as stack:
        server = await stack.enter_async_context(torchserve.running(scratch, options))
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=torchserve.RESPONSE_TIMEOUT_SECONDS),
        )
        backend = Backend(server, await stack.enter_async_context(session), options.workers)
        gateway = Gateway(name, archive, backend, options.keys, torchserve.queue_size(options))
        url = await _listen(stack, gateway.application(), options.host, options.port)
        if options.metrics_port is not None:
            metrics = web.Application()
            metrics.router.add_get("/metrics", gateway.metrics.respond)
            await _listen(stack, metrics, options.host, options.metrics_port)
        print(f"Loading {name} ({archive.digest[:12]}) for {url}", file=sys.stderr, flush=True)

        announced = False
        while not stop.is_set():
            if failure := server.failure():
                gateway.answering = False
                raise UserError(f"Cannot serve {path}: {failure}")
            workers = await backend.ready_workers()
            if not announced and workers == options.workers:
                await backend.predict([archive.manifest.probes[0].text])
                announced = gateway.answering = True
                print(f"Ready: {url}/predictions/{name}", flush=True)
            gateway.answering = announced and workers > 0
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 0.5 if announced else 0.1)

        gateway.draining = True
        if announced:
            # A load balancer learns of the stop a moment after the pod does, and sends requests until then.
            await asyncio.sleep(options.drain_seconds)


async def _listen(stack: contextlib.AsyncExitStack, application: web.Application, host: str, port: int) -> str:
    runner = web.AppRunner(
        application, access_log=None, handler_cancellation=True, shutdown_timeout=torchserve.RESPONSE_TIMEOUT_SECONDS
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None
    return f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
