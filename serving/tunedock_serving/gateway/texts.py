"""The routes of classifiers and embedders."""

import base64
import struct

from aiohttp import web

from tunedock.manifest import Manifest
from tunedock_serving.gateway import openai
from tunedock_serving.gateway.batcher import Batcher
from tunedock_serving.gateway.http import Route, json_response
from tunedock_serving.protocol import Query, RequestError, Result, parse_body, parse_texts, raise_failure


class TextRoutes:
    def __init__(self, batcher: Batcher, name: str, manifest: Manifest) -> None:
        self._batcher, self._name, self._manifest = batcher, name, manifest
        self.others: dict[str, Route] = {"/v1/embeddings": self._embed} if manifest.embedding else {}

    async def predict(self, _: web.Request, body: bytes) -> web.StreamResponse:
        query = parse_body(body)
        results = await self._batcher.predict(query.texts, query.options(self._manifest))
        return _respond(query.answer(results, self._manifest), results)

    async def _embed(self, _: web.Request, body: bytes) -> web.StreamResponse:
        asked = openai.Embeddings.read(body)
        size = len(self._manifest.probes[0].output)
        if asked.dimensions not in (None, size):
            raise RequestError(400, f"This model gives {size} dimensions. Leave out 'dimensions'.")
        query = Query(parse_texts(asked.input), "list", prompt_name=asked.prompt_name)
        results = await self._batcher.predict(query.texts, query.options(self._manifest))
        raise_failure(results)
        vectors = [result["embedding"] for result in results]
        if asked.encoding_format == "base64":
            vectors = [base64.b64encode(struct.pack(f"<{size}f", *vector)).decode() for vector in vectors]
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(result["tokens"] for result in results))
        return _respond({"object": "list", "model": self._name, "data": data, "usage": usage}, results)


def _respond(answer: object, results: list[Result]) -> web.Response:
    response = json_response(answer)
    if truncated := [str(index) for index, result in enumerate(results) if "truncated" in result]:
        response.headers["Tunedock-Truncated"] = ",".join(truncated)
    return response
