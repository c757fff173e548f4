"""Reading bodies and writing answers."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import ExitStack, aclosing, suppress

from aiohttp import web

from tunedock_serving.gateway.budget import ByteBudget
from tunedock_serving.protocol import MAX_BODY_BYTES, RequestError, encode

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MiB. Send it in parts."


# A body is held as bytes and as texts, which can take several bytes for a character.
_BODY_COPIES = 3


class Call(ExitStack):
    """One request, from its body to its answer's last byte. It holds its share of the budgets until it is closed."""

    def __init__(self, request: web.Request, bodies: ByteBudget, answers: ByteBudget, client_seconds: float) -> None:
        super().__init__()
        self.request, self.body = request, b""
        self._bodies, self._answers, self._seconds = bodies, answers, client_seconds

    async def read_body(self) -> None:
        """It is inflated only here, once its key has been checked, and only up to the limit."""
        size, encoding = self.request.content_length, self.request.headers.get("Content-Encoding", "identity").lower()
        if (size or 0) > MAX_BODY_BYTES:
            raise RequestError(413, _TOO_LARGE)
        if encoding not in ("identity", "gzip", "deflate"):
            raise RequestError(415, "The body's Content-Encoding is not supported. Use gzip, or none.")
        known = size is not None and encoding == "identity"
        with ExitStack() as arriving:
            await self._bodies.reserve(_BODY_COPIES * ((size or 0) if known else MAX_BODY_BYTES), arriving)
            self.body = await self._read() if encoding == "identity" else _inflate(await self._read())
        # Nothing else has run since that room was given back, so this never waits.
        await self._bodies.reserve(_BODY_COPIES * len(self.body), self)

    async def _read(self) -> bytes:
        try:
            async with asyncio.timeout(self._seconds):
                # aiohttp's own `read` would keep the body for as long as the connection stays open.
                chunks, size = [], 0
                async for chunk in self.request.content.iter_any():
                    chunks.append(chunk)
                    if (size := size + len(chunk)) > MAX_BODY_BYTES:
                        raise RequestError(413, _TOO_LARGE)
                return b"".join(chunks)
        except TimeoutError:
            raise RequestError(408, f"The body did not arrive within {self._seconds:g} seconds.") from None
        except web.RequestPayloadError:
            raise RequestError(400, "The body does not match its Transfer-Encoding.") from None

    async def reserve_answer(self, size: int) -> None:
        await self._answers.reserve(size, self)

    async def write(self, response: web.StreamResponse, content: bytes | None = None) -> None:
        """With no `content`, it ends the response. A caller who stops reading is cut off."""
        try:
            async with asyncio.timeout(self._seconds):
                await response.prepare(self.request)
                await (response.write_eof() if content is None else response.write(content))
        except TimeoutError:
            if self.request.transport is not None:
                self.request.transport.abort()
            raise ConnectionResetError from None
        finally:
            if isinstance(response, web.Response):
                response.body = None  # A connection keeps its last response while it idles.

    async def stream(self, events: AsyncGenerator[bytes]) -> web.StreamResponse:
        """The status is held back until there is an event, so that a prompt that is too long still gets its 400."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        with suppress(ConnectionError):
            try:
                async with aclosing(events):
                    async for event in events:
                        await self.write(response, b"data: " + event + b"\n\n")
            except RequestError as error:
                if not response.prepared:
                    raise
                await self.write(response, b"data: " + error.body() + b"\n\n")
        return response


Route = Callable[[Call], Awaitable[web.StreamResponse]]


def _inflate(body: bytes) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # With gzip's header or zlib's.
    with suppress(zlib.error):
        if len(content := inflater.decompress(body, MAX_BODY_BYTES + 1)) > MAX_BODY_BYTES:
            raise RequestError(413, _TOO_LARGE)
        if inflater.eof:
            return content
    raise RequestError(400, "The body does not match its Content-Encoding.")


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json")


def refusal(error: RequestError) -> web.Response:
    headers = _ERROR_HEADERS.get(error.status)
    return web.Response(body=error.body(), status=error.status, content_type="application/json", headers=headers)
