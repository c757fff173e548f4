"""What `/metrics` reports."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Gauge, Histogram, Info, exposition


class Metrics:
    def __init__(self, name: str, digest: str) -> None:
        self._registry = registry = CollectorRegistry()
        Info("tunedock_model", "The archive that is served.", registry=registry).info({"name": name, "digest": digest})
        self.ready = Gauge("tunedock_ready", "1 while the model answers.", registry=registry)
        self.in_flight = Gauge("tunedock_requests_in_flight", "Predictions queued or running.", registry=registry)
        self.requests = Counter("tunedock_requests", "Prediction requests by status.", ["code"], registry=registry)
        self.seconds = Histogram("tunedock_request_seconds", "Time to answer a prediction.", registry=registry)

    async def respond(self, _: web.Request) -> web.Response:
        body = exposition.generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
