"""The TorchServe handler: one answer for each request of a batch, whatever its batch-mates sent."""

import logging
import os
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.manifest import Manifest
from tunedock_serving.archive import MANIFEST_FILE, MODEL_FOLDER
from tunedock_serving.options import FAILURE_FILE_VARIABLE
from tunedock_serving.protocol import Query, RequestError, Result, encode, parse_body, parse_value

if TYPE_CHECKING:
    from tunedock_serving.predictors.base import Predictor

logger = logging.getLogger(__name__)


class Handler:
    predictor: "Predictor"

    def initialize(self, context: Any) -> None:
        try:
            # Imported here because TorchServe hides an ImportError at the top of a handler behind one of its own.
            from tunedock_serving.predictors import load_predictor

            folder = Path(context.system_properties["model_dir"])
            gpu = context.system_properties.get("gpu_id")
            device = None if gpu is None else f"cuda:{gpu}"
            self.predictor = load_predictor(folder / MODEL_FOLDER, Manifest.read(folder / MANIFEST_FILE), device)
        except Exception as error:
            if failure_file := os.environ.get(FAILURE_FILE_VARIABLE):
                with replacing(Path(failure_file)) as partial:
                    partial.write_text(str(error) if isinstance(error, UserError) else repr(error), encoding="utf-8")
            raise

    def handle(self, requests: list[dict[str, Any]], context: Any) -> list[bytes]:
        queries: dict[int, Query] = {}
        outcomes: dict[int, list[Result] | RequestError] = {}
        for index, request in enumerate(requests):
            try:
                queries[index] = _parse(request)
            except RequestError as error:
                outcomes[index] = error
        outcomes |= self._predict(queries)

        replies = []
        for index, outcome in sorted(outcomes.items()):
            context.set_response_content_type(index, "application/json")
            if isinstance(outcome, RequestError):
                context.set_response_status(outcome.status, "", index)
                replies.append(outcome.body())
            else:
                replies.append(encode(queries[index].answer(outcome, self.predictor.manifest)))
        return replies

    def _predict(self, queries: dict[int, Query]) -> dict[int, list[Result] | RequestError]:
        """Runs all the queries together, and each alone if that fails, so that only the one at fault gets an error."""
        try:
            results = self.predictor.predict([text for query in queries.values() for text in query.texts])
            encode(results)  # Raises on NaN.
        except Exception as error:
            if len(queries) == 1:
                # An exception's message may quote the text.
                logger.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
                return dict.fromkeys(queries, RequestError(500, f"The model failed with {type(error).__name__}."))
        else:
            remaining = iter(results)
            return {index: [next(remaining) for _ in query.texts] for index, query in queries.items()}
        return {index: self._predict({index: query})[index] for index, query in queries.items()}


def _parse(request: dict[str, Any]) -> Query:
    """TorchServe hands over bytes, text or parsed JSON, depending on the request's Content-Type."""
    body = request.get("body", request.get("data"))
    return parse_body(body) if isinstance(body, bytes | bytearray | str) else parse_value(body)
