"""A model in a TorchServe worker: what `tunedock serve` and a stock TorchServe both run."""

import gc
import logging
import os
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.garbage import defer_collection, resume_collection
from tunedock.manifest import Manifest
from tunedock.runtime import FAILURE_FILE_VARIABLE
from tunedock_serving.archive import MANIFEST_FILE, MODEL_FOLDER
from tunedock_serving.limits import Limits
from tunedock_serving.protocol import Options, RequestError, Result, encode

if TYPE_CHECKING:
    from tunedock_serving.predictors import Predictor
    from tunedock_serving.predictors.generation import Generator

# The passes of this long go back to the gateway together. A new request waits as long to join them.
_HOP_SECONDS = 0.02

logger = logging.getLogger(__name__)


class Worker:
    predictor: Predictor

    def initialize(self, context: Any) -> None:
        defer_collection()
        try:
            # Imported here because TorchServe hides an ImportError at the top of a handler behind one of its own.
            from tunedock_serving.predictors import load_predictor
            from tunedock_serving.predictors.model import default_device

            folder = Path(context.system_properties["model_dir"])
            # TorchServe also numbers a Mac's GPU, and one that this build of torch cannot use.
            gpu = context.system_properties.get("gpu_id")
            settings = context.model_yaml_config
            self.predictor = load_predictor(
                folder / MODEL_FOLDER,
                Manifest.read(folder / MANIFEST_FILE),
                device=f"cuda:{gpu}" if gpu is not None and default_device() == "cuda" else None,
                precision=settings.get("precision", "auto"),
            )
            self.predictor.prepare_to_serve(Limits(**settings.get("limits", {})))
        except Exception as error:
            if failure_file := os.environ.get(FAILURE_FILE_VARIABLE):
                with replacing(Path(failure_file)) as partial:
                    partial.write_text(str(error) if isinstance(error, UserError) else repr(error), encoding="utf-8")
            raise
        gc.collect()
        resume_collection()

    def facts(self) -> dict[str, str]:
        return {"device": self.predictor.device.type, "precision": self.predictor.precision}

    def check(self) -> None:
        """After some errors a CUDA context fails for good, and only a new process gets another."""
        import torch

        try:
            if self.predictor.device.type == "cuda":
                torch.cuda.synchronize(self.predictor.device)
        except RuntimeError as error:
            logger.error("The GPU no longer answers, so this worker restarts: %s", str(error).partition("\n")[0])
            os._exit(1)

    def predict(self, items: Sequence[tuple[str, Options]]) -> list[Result]:
        """A result for each text. Those with the same options run together."""
        groups: dict[bytes, list[int]] = defaultdict(list)
        for at, (_, options) in enumerate(items):
            groups[encode(options)].append(at)
        results: dict[int, Result] = {}
        for group in groups.values():
            results.update(zip(group, self._predict([items[at][0] for at in group], items[group[0]][1]), strict=True))
        return [results[at] for at in range(len(items))]

    def _predict(self, texts: list[str], options: Options) -> list[Result]:
        """Runs the texts together, and each alone if that fails, so that only the one at fault gets an error."""
        try:
            return self.predictor.predict(texts, **options)
        except Exception as error:
            self.check()
            if len(texts) == 1:
                return [_failure(error)]
        return [result for text in texts for result in self._predict([text], options)]

    def step(self, keep: list[str], new: dict[str, Options]) -> dict[str, list[Result]]:
        """A generator's next deltas of each answer. Answers that are not in `keep` have lost their callers."""
        generator = cast("Generator", self.predictor)
        scheduler = generator.scheduler
        scheduler.requests = {key: each for key, each in scheduler.requests.items() if key in keep}
        lost = RequestError(503, "The model's worker was restarted. Send the request again.").as_result()
        deltas = {key: [lost] for key in keep if key not in scheduler.requests and key not in new}
        for key, request in new.items():
            try:
                scheduler.requests[key] = generator.new_request(**request)
            except Exception as error:
                deltas[key] = [_failure(error)]
        deadline, running = time.monotonic() + _HOP_SECONDS, len(scheduler.requests)
        try:
            # A first token and a last one go back at once.
            while True:
                for key, more in scheduler.step().items():
                    deltas.setdefault(key, []).extend(more)
                if new or not 0 < running == len(scheduler.requests) or time.monotonic() > deadline:
                    return deltas
        except Exception as error:
            self.check()
            return deltas | {key: [*deltas.get(key, []), _failure(error)] for key in map(str, scheduler.requests)}


def _failure(error: Exception) -> Result:
    if isinstance(error, RequestError):
        return error.as_result()
    # An exception's message may quote the text.
    logger.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return RequestError(500, f"The model failed with {type(error).__name__}.").as_result()
