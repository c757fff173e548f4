"""The handler that `tunedock serve` gives TorchServe. Each request is a call from the gateway, with a whole batch."""

import logging
import os
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.manifest import Manifest
from tunedock_serving.archive import MANIFEST_FILE, MODEL_FOLDER
from tunedock_serving.protocol import Result, encode

if TYPE_CHECKING:
    from tunedock_serving.predictors.base import Predictor

# TorchServe keeps the cause of a failed start to itself, so the worker writes it to the file that this names.
FAILURE_FILE_VARIABLE = "TUNEDOCK_FAILURE_FILE"

logger = logging.getLogger(__name__)


class Worker:
    predictor: "Predictor"

    def initialize(self, context: Any) -> None:
        try:
            # Imported here because TorchServe hides an ImportError at the top of a handler behind one of its own.
            from tunedock_serving.predictors import load_predictor

            folder = Path(context.system_properties["model_dir"])
            gpu = context.system_properties.get("gpu_id")
            self.predictor = load_predictor(
                folder / MODEL_FOLDER,
                Manifest.read(folder / MANIFEST_FILE),
                device=None if gpu is None else f"cuda:{gpu}",
                precision=context.model_yaml_config.get("precision", "auto"),
            )
        except Exception as error:
            if failure_file := os.environ.get(FAILURE_FILE_VARIABLE):
                with replacing(Path(failure_file)) as partial:
                    partial.write_text(str(error) if isinstance(error, UserError) else repr(error), encoding="utf-8")
            raise

    def handle(self, requests: list[dict[str, Any]], context: Any) -> list[bytes]:
        (request,) = requests
        method, arguments = from_json(request["body"])
        return [encode(getattr(self, method)(**arguments))]

    def facts(self) -> dict[str, str]:
        return {"device": self.predictor.device.type, "precision": self.predictor.precision}

    def predict(self, texts: list[str]) -> list[Result]:
        """Runs the texts together, and each alone if that fails, so that only the one at fault gets an error."""
        try:
            return self.predictor.predict(texts)
        except Exception as error:
            if len(texts) == 1:
                # An exception's message may quote the text.
                logger.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
                return [{"error": f"The model failed with {type(error).__name__}."}]
        return [result for text in texts for result in self.predict([text])]
