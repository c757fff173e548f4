"""The gateway's routes."""

import asyncio
import hmac
import time

from aiohttp import web
from aiohttp.typedefs import Handler

from tunedock_serving.archive import Unpacked
from tunedock_serving.gateway.backend import Backend
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.protocol import MAX_BODY_BYTES, RequestError, encode, parse_body

_BODY_SECONDS = 30
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MiB. Send it in parts."


class Gateway:
    def __init__(self, name: str, archive: Unpacked, backend: Backend, keys: list[str], capacity: int) -> None:
        self.answering = False
        """Whether a worker that passed the probes is up."""
        self.draining = False
        self.metrics = Metrics(name, archive.digest)
        self.metrics.ready.set_function(lambda: self.answering)
        self.metrics.in_flight.set_function(lambda: self._in_flight)
        self._name = name
        self._archive = archive
        self._backend = backend
        self._keys = [key.encode() for key in keys]
        self._capacity = capacity
        self._in_flight = 0

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._finish], client_max_size=MAX_BODY_BYTES)
        application.add_routes(
            [
                web.post("/predictions/{name}", self._predict),
                web.post("/v1/models/{name}:predict", self._predict),
                web.get("/healthz", self._health),
                web.get("/readyz", self._readiness),
                web.get("/metrics", self._report_metrics),
            ]
        )
        return application

    @web.middleware
    async def _finish(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request)
        except RequestError as error:
            response = _refusal(error)
        except web.HTTPClientError as error:
            hint = f"POST to /predictions/{self._name} or /v1/models/{self._name}:predict."
            response = _refusal(RequestError(error.status, f"{error.reason}. {hint}"))
        if "name" in request.match_info:
            self.metrics.requests.labels(response.status).inc()
        if self.draining:
            # The caller's next request opens a new connection, which goes to a replica that is staying.
            response.force_close()
        return response

    async def _predict(self, request: web.Request) -> web.Response:
        self._authorize(request)
        if request.match_info["name"] != self._name:
            raise RequestError(404, f"There is no such model here. This server has {self._name!r}.")
        if not self.answering:
            raise RequestError(503, "The model is loading. Send the request again when /readyz answers 200.")
        if self._in_flight >= self._capacity:
            raise RequestError(429, "Too many requests are waiting. Send this one again shortly, or add replicas.")
        started = time.perf_counter()
        self._in_flight += 1
        try:
            query = parse_body(await _read_body(request))
            results = await self._backend.predict(query.texts)
        finally:
            self._in_flight -= 1
        self.metrics.seconds.observe(time.perf_counter() - started)
        response = _json(query.answer(results, self._archive.manifest))
        response.headers["Tunedock-Digest"] = self._archive.digest
        if truncated := [str(index) for index, result in enumerate(results) if "truncated" in result]:
            response.headers["Tunedock-Truncated"] = ",".join(truncated)
        return response

    async def _health(self, _: web.Request) -> web.Response:
        return _json({"status": "alive"})

    async def _readiness(self, _: web.Request) -> web.Response:
        status = "draining" if self.draining else "ready" if self.answering else "loading"
        report = {"status": status, "name": self._name, "digest": self._archive.digest}
        return _json(report, 200 if status == "ready" else 503)

    async def _report_metrics(self, request: web.Request) -> web.Response:
        self._authorize(request)
        return await self.metrics.respond(request)

    def _authorize(self, request: web.Request) -> None:
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        given = key.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
        if self._keys and not any(hmac.compare_digest(given, known) for known in self._keys):
            raise RequestError(401, "The key is missing or wrong. Send the header 'Authorization: Bearer KEY'.")


async def _read_body(request: web.Request) -> bytes:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise RequestError(413, _TOO_LARGE)
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            return await request.read()
    except TimeoutError:
        raise RequestError(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    except web.HTTPRequestEntityTooLarge:
        raise RequestError(413, _TOO_LARGE) from None
    except web.RequestPayloadError:
        raise RequestError(400, "The body does not match its Content-Encoding or Transfer-Encoding.") from None


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json")


def _refusal(error: RequestError) -> web.Response:
    headers = _ERROR_HEADERS.get(error.status)
    return web.Response(body=error.body(), status=error.status, content_type="application/json", headers=headers)
