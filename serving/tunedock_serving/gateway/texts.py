"""The routes of models that give one result for each text."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from tunedock.manifest import Manifest
from tunedock_serving.gateway.batcher import Batcher
from tunedock_serving.gateway.http import json_response
from tunedock_serving.protocol import Result, parse_body

Route = Callable[[web.Request, bytes], Awaitable[web.StreamResponse]]


class TextRoutes:
    def __init__(self, batcher: Batcher, manifest: Manifest) -> None:
        self._batcher, self._manifest = batcher, manifest
        self.others: dict[str, Route] = {}

    async def predict(self, _: web.Request, body: bytes) -> web.StreamResponse:
        query = parse_body(body)
        results = await self._batcher.predict(query.texts)
        return _respond(query.answer(results, self._manifest), results)


def _respond(answer: object, results: list[Result]) -> web.Response:
    response = json_response(answer)
    if truncated := [str(index) for index, result in enumerate(results) if "truncated" in result]:
        response.headers["Tunedock-Truncated"] = ",".join(truncated)
    return response
