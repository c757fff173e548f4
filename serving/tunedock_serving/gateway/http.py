"""Reading bodies and writing answers."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from tunedock_serving.protocol import MAX_BODY_BYTES, RequestError, encode

Route = Callable[[web.Request, bytes], Awaitable[web.StreamResponse]]

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MiB. Send it in parts."


async def read_body(request: web.Request, seconds: float) -> bytes:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise RequestError(413, _TOO_LARGE)
    try:
        async with asyncio.timeout(seconds):
            return await request.read()
    except TimeoutError:
        raise RequestError(408, f"The body did not arrive within {seconds:g} seconds.") from None
    except web.HTTPRequestEntityTooLarge:
        raise RequestError(413, _TOO_LARGE) from None
    except web.RequestPayloadError:
        raise RequestError(400, "The body does not match its Content-Encoding or Transfer-Encoding.") from None


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json")


def refusal(error: RequestError) -> web.Response:
    headers = _ERROR_HEADERS.get(error.status)
    return web.Response(body=error.body(), status=error.status, content_type="application/json", headers=headers)
