"""The gateway's ports."""

import contextlib
import os
import ssl

from aiohttp import web

from tunedock.errors import UserError
from tunedock.server_options import ServerOptions
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.torchserve import RESPONSE_TIMEOUT_SECONDS


async def listen(
    stack: contextlib.AsyncExitStack, application: web.Application, metrics: Metrics, options: ServerOptions
) -> str:
    """Opens every port that the options name until `stack` closes, and returns the URL of the main one."""

    async def start(served: web.Application, ports: list[tuple[int, ssl.SSLContext | None]]) -> int:
        runner = web.AppRunner(
            served,
            access_log=None,
            auto_decompress=False,
            read_bufsize=2**14,
            handler_cancellation=True,
            keepalive_timeout=options.client_seconds,
            shutdown_timeout=RESPONSE_TIMEOUT_SECONDS,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        for port, context in ports:
            try:
                await web.TCPSite(runner, options.host, port, backlog=1024, ssl_context=context).start()
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
                message = f"Cannot listen on {options.host}:{port}: {cause}. Choose another --host or --port."
                raise UserError(message) from None
        return int(runner.addresses[0][1])

    if options.metrics_port is not None:
        open_metrics = web.Application()
        open_metrics.router.add_get("/metrics", metrics.respond)
        await start(open_metrics, [(options.metrics_port, None)])
    tls = _tls_context(options)
    ports = [(options.port, tls)] if options.tls_port is None else [(options.port, None), (options.tls_port, tls)]
    port = await start(application, ports)
    host = f"[{options.host}]" if ":" in options.host else options.host
    return f"{'https' if ports[0][1] else 'http'}://{host}:{port}"


def _tls_context(options: ServerOptions) -> ssl.SSLContext | None:
    if options.tls_certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.tls_certificate, options.tls_key, password="")
    except OSError as error:
        raise UserError(
            f"Cannot use {options.tls_certificate} and {options.tls_key} for TLS ({error.strerror}). "
            "Give a PEM certificate chain and its private key, with no passphrase."
        ) from None
    return context
