"""The routes of models that read a text once, such as classifiers and embedders."""

import base64
import math
import struct
from collections.abc import Callable

from aiohttp import web

from tunedock.manifest import Manifest
from tunedock.tasks import get_task
from tunedock_serving.gateway import huggingface, openai
from tunedock_serving.gateway.batcher import Batcher
from tunedock_serving.gateway.http import Call, Route, json_response
from tunedock_serving.protocol import Query, RequestError, Result, load_json, parse_value, raise_failure

# Held as a Python object, and then as JSON too.
_BYTES_PER_NUMBER, _BYTES_PER_RESULT = 56, 400

_Answer = Callable[[list[Result]], object]


class TextRoutes:
    def __init__(self, batcher: Batcher, name: str, manifest: Manifest) -> None:
        self._batcher, self._name, self._manifest = batcher, name, manifest
        self.others: dict[str, Route] = {"/v1/embeddings": self._embed} if manifest.embedding else {}
        self._width = len(manifest.probes[0].output)
        self._result_bytes = _BYTES_PER_RESULT + _BYTES_PER_NUMBER * self._width + 2 * len("".join(manifest.labels))

    async def predict(self, call: Call) -> web.StreamResponse:
        return await self._respond(call, *self._read(load_json(call.body)))

    def _read(self, values: object) -> tuple[Query, _Answer]:
        """Only the texts outlive this, and not whatever else the body holds."""
        manifest = self._manifest
        if not huggingface.is_theirs(values):
            query = parse_value(values)
            return query, lambda results: query.answer(results, manifest)
        if manifest.embedding and isinstance(values, dict) and isinstance(values["inputs"], dict):
            texts = huggingface.Similarity.read(values).inputs
            return Query([*texts.source_sentence, *texts.sentences], "list"), _cosines_with_first
        asked, task = huggingface.Encoding.read(values), get_task(manifest.task)
        query = Query(asked.inputs, "list", prompt_name=asked.prompt_name)
        return query, lambda results: [task.hub_answer(each, manifest, asked.parameters.top_k) for each in results]

    async def _embed(self, call: Call) -> web.StreamResponse:
        asked, size = openai.Embeddings.read(load_json(call.body)), self._width
        if asked.dimensions not in (None, size):
            raise RequestError(400, f"This model gives {size} dimensions. Leave out 'dimensions'.")

        def answer(results: list[Result]) -> object:
            vectors = [result["embedding"] for result in results]
            if asked.encoding_format == "base64":
                vectors = [base64.b64encode(struct.pack(f"<{size}f", *vector)).decode() for vector in vectors]
            data = [{"object": "embedding", "index": at, "embedding": vector} for at, vector in enumerate(vectors)]
            usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(result["tokens"] for result in results))
            return {"object": "list", "model": self._name, "data": data, "usage": usage}

        return await self._respond(call, Query(asked.input, "list", prompt_name=asked.prompt_name), answer)

    async def _respond(self, call: Call, query: Query, answer: _Answer) -> web.Response:
        options = query.options(self._manifest)
        await call.reserve_answer(len(query.texts) * self._result_bytes)
        results = await self._batcher.predict(query.texts, options)
        raise_failure(results)
        response = json_response(answer(results))
        if truncated := [str(index) for index, result in enumerate(results) if "truncated" in result]:
            response.headers["Tunedock-Truncated"] = ",".join(truncated)
        return response


def _cosines_with_first(results: list[Result]) -> list[float]:
    first, *others = (result["embedding"] for result in results)
    return [math.sumprod(first, other) / (math.hypot(*first) * math.hypot(*other) or 1) for other in others]
