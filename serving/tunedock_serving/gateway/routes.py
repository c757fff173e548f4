"""What every request passes through: the key, the state of the model, the canary and the metrics."""

import hmac
import time
from contextlib import suppress
from importlib import resources
from typing import Protocol

from aiohttp import web
from aiohttp.typedefs import Handler

from tunedock.server_options import ServerOptions
from tunedock_serving.archive import Unpacked
from tunedock_serving.gateway.budget import ByteBudget
from tunedock_serving.gateway.canary import Canary
from tunedock_serving.gateway.http import Call, Route, json_response, refusal
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.protocol import BUSY, RequestError

_PAGE_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"
# Bodies are held while they arrive and wait, so their number is limited even before they reach the queue.
_MOST_IN_FLIGHT = 1024
# For the bodies in flight, and as much again for the answers.
_BUDGET_BYTES = 64 * 2**20


class TaskRoutes(Protocol):
    others: dict[str, Route]
    """By path, the routes that only this task has."""

    async def predict(self, call: Call, /) -> web.StreamResponse: ...


class Gateway:
    def __init__(
        self,
        name: str,
        archive: Unpacked,
        task: TaskRoutes,
        options: ServerOptions,
        metrics: Metrics,
        canary: Canary | None,
    ) -> None:
        self.answering = False
        """Whether a worker that passed the probes is up."""
        self.draining = False
        self._name, self._digest, self._task = name, archive.digest, task
        self._options, self._metrics, self._canary = options, metrics, canary
        self._keys = [key.encode() for key in options.keys]
        self._in_flight = 0
        self._bodies, self._answers = (ByteBudget(_BUDGET_BYTES, options.max_wait_seconds) for _ in range(2))
        self._facts = {"name": name, "task": archive.manifest.task, "digest": archive.digest}
        metrics.model.info(self._facts)
        metrics.ready.set_function(lambda: self.answering)
        metrics.in_flight.set_function(lambda: self._in_flight)

    def report(self, facts: dict[str, str]) -> None:
        """Adds what only a worker knows, such as its precision, to `/readyz` and `/metrics`."""
        self._facts |= facts
        self._metrics.model.info(self._facts)

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._finish])
        application.on_response_prepare.append(self._sign)
        paths = ("/predictions/{name}", "/v1/models/{name}:predict", "/score", "/")
        routes: dict[str, Route] = dict.fromkeys(paths, self._task.predict)
        application.add_routes(
            [
                *(web.post(path, self._guarded(route)) for path, route in (routes | self._task.others).items()),
                web.get("/healthz", self._health),
                web.get("/readyz", self._readiness),
                web.get("/metrics", self._report_metrics),
                web.get("/v1/models", self._list_models),
                web.get("/v1/models/{name}", self._describe_model),
                web.get("/docs", self._page),
            ]
        )
        return application

    @web.middleware
    async def _finish(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request)
        except RequestError as error:
            response = refusal(error)
        except web.HTTPClientError as error:
            paths = [f"/predictions/{self._name}", f"/v1/models/{self._name}:predict", *self._task.others]
            response = refusal(RequestError(error.status, f"{error.reason}. POST to {' or '.join(paths)}."))
        if request.method == "POST":
            self._metrics.requests.labels(response.status).inc()
        if self.draining:
            # The caller's next request opens a new connection, which goes to a replica that is staying.
            response.force_close()
        return response

    async def _sign(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers.setdefault("Tunedock-Digest", self._digest)

    def _guarded(self, route: Route) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            self._authorize(request)
            self._check_name(request)
            if not self.answering:
                raise RequestError(503, "The model is loading. Send the request again when /readyz answers 200.")
            if self._in_flight >= _MOST_IN_FLIGHT + self._options.max_queue:
                raise RequestError(429, BUSY)
            started = time.perf_counter()
            self._in_flight += 1
            try:
                with Call(request, self._bodies, self._answers, self._options.client_seconds) as call:
                    await call.read_body()
                    response = await self._canary.answer(call) if self._canary else None
                    if response is None:
                        response = await route(call)
                    if self.draining:
                        response.force_close()
                    with suppress(ConnectionError):
                        await call.write(response)
            finally:
                self._in_flight -= 1
            self._metrics.seconds.observe(time.perf_counter() - started)
            return response

        return handle

    async def _health(self, _: web.Request) -> web.Response:
        return json_response({"status": "alive"})

    async def _readiness(self, _: web.Request) -> web.Response:
        status = "draining" if self.draining else "ready" if self.answering else "loading"
        return json_response({"status": status, **self._facts}, 200 if status == "ready" else 503)

    async def _report_metrics(self, request: web.Request) -> web.Response:
        self._authorize(request)
        return await self._metrics.respond(request)

    async def _list_models(self, request: web.Request) -> web.Response:
        self._authorize(request)
        return json_response({"object": "list", "data": [self._model()]})

    async def _describe_model(self, request: web.Request) -> web.Response:
        self._authorize(request)
        self._check_name(request)
        return json_response(self._model())

    def _model(self) -> dict[str, object]:
        return {"id": self._name, "object": "model", "created": 0, "owned_by": "tunedock"}

    def _check_name(self, request: web.Request) -> None:
        if request.match_info.get("name", self._name) != self._name:
            raise RequestError(404, f"There is no such model here. This server has {self._name!r}.")

    async def _page(self, _: web.Request) -> web.Response:
        page = resources.files(__package__).joinpath("docs.html").read_text(encoding="utf-8")
        return web.Response(text=page, content_type="text/html", headers={"Content-Security-Policy": _PAGE_POLICY})

    def _authorize(self, request: web.Request) -> None:
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        given = key.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
        if self._keys and not any(hmac.compare_digest(given, known) for known in self._keys):
            raise RequestError(401, "The key is missing or wrong. Send the header 'Authorization: Bearer KEY'.")
