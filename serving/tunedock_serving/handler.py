"""The handler for a stock TorchServe: one answer for each request of a batch, whatever its batch-mates sent."""

from typing import Any

from tunedock_serving import worker
from tunedock_serving.protocol import Options, Query, RequestError, encode, parse_body, parse_value


class Handler(worker.Worker):
    def handle(self, requests: list[dict[str, Any]], context: Any) -> list[bytes]:
        queries: dict[int, Query] = {}
        items: list[tuple[str, Options]] = []
        replies: dict[int, bytes] = {}

        def refuse(index: int, error: RequestError) -> None:
            context.set_response_status(error.status, "", index)
            replies[index] = error.body()

        for index, request in enumerate(requests):
            context.set_response_content_type(index, "application/json")
            try:
                query = _parse(request)
                options = query.options(self.predictor.manifest)
                queries[index] = query
                items += [(text, options) for text in query.texts]
            except RequestError as error:
                refuse(index, error)
        results = iter(self.predict(items))
        for index, query in queries.items():
            try:
                replies[index] = encode(query.answer([next(results) for _ in query.texts], self.predictor.manifest))
            except RequestError as error:
                refuse(index, error)
        return [replies[index] for index in range(len(requests))]


def _parse(request: dict[str, Any]) -> Query:
    """TorchServe hands over bytes, text or parsed JSON, depending on the request's Content-Type."""
    body = request.get("body", request.get("data"))
    return parse_body(body) if isinstance(body, bytes | bytearray | str) else parse_value(body)
