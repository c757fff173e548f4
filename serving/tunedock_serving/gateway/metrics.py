"""What `/metrics` reports."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Gauge, Histogram, Info, exposition

_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        self.model = Info("tunedock_model", "The archive that is served.", registry=own)
        self.ready = Gauge("tunedock_ready", "1 while the model answers.", registry=own)
        self.in_flight = Gauge("tunedock_requests_in_flight", "Predictions queued or running.", registry=own)
        self.queue_depth = Gauge("tunedock_queue_depth", "Requests waiting for a worker.", registry=own)
        self.requests = Counter("tunedock_requests", "Prediction requests by status.", ["code"], registry=own)
        self.forwarded = Counter("tunedock_canary_requests", "Requests sent to the canary.", ["outcome"], registry=own)
        self.seconds = Histogram("tunedock_request_seconds", "Time to answer.", buckets=_SECONDS, registry=own)
        self.batch_size = Histogram("tunedock_batch_size", "Texts in each batch.", buckets=_SIZES, registry=own)

    async def respond(self, _: web.Request) -> web.Response:
        body = exposition.generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
