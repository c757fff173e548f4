"""Running out of GPU memory gives a clear error, and the next request or command works."""

import gc
import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from benchmarks.gpu.fixtures import need_gpu, save_model, texts, write_recipe
from benchmarks.gpu.training import learn
from tunedock.errors import UserError
from tunedock_serving.worker import Worker
from tunedock_training.runs.opening import open_predictor


@contextmanager
def _only_free(mebibytes: int) -> Iterator[None]:
    """As when another process has taken the rest."""
    gc.collect()
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - mebibytes * 2**20, dtype=torch.uint8, device="cuda")
    try:
        yield
    finally:
        del ballast
        torch.cuda.empty_cache()


def _worker(source: Path) -> Worker:
    worker = Worker()
    with open_predictor(str(source)) as worker.predictor:
        return worker


def training(folder: Path) -> str:
    need_gpu("running out of its memory")
    recipes = []
    for accumulation in (1, "auto"):
        (own := folder / str(accumulation)).mkdir()
        settings = {"steps": 3, "batch_size": 128, "gradient_accumulation": accumulation}
        recipes.append(write_recipe(own, "classification", (400, 500), **settings))
    with _only_free(4096):
        try:
            learn(recipes[0])
        except UserError as error:
            assert "gradient_accumulation" in str(error), error
        else:
            raise AssertionError("The batch was meant to be too large.")
        return f"the error names the setting, and with it: {learn(recipes[1])}"


def encoder(folder: Path) -> str:
    need_gpu("running out of its memory")
    worker = _worker(save_model(folder, "distilbert", "AutoModelForSequenceClassification"))
    items = [(text, {}) for text in texts(128, (400, 500))]
    with _only_free(200):
        squeezed = worker.predict(items)
    for before, after in zip(squeezed, worker.predict(items), strict=True):
        assert "error" in before or abs(before["confidence"] - after["confidence"]) < 1e-3, (before, after)
        assert "error" not in after, after
    return f"{sum('error' not in result for result in squeezed)} of 128 answered with 200 MiB free, and all afterwards"


def generator(folder: Path) -> str:
    need_gpu("running out of its memory")
    worker = _worker(save_model(folder, "smollm", "AutoModelForCausalLM"))
    requests = {str(at): {"prompt": text, "max_tokens": 1} for at, text in enumerate(texts(16, (1000, 1900)))}

    def first_tokens() -> dict:
        answered = worker.step(list(requests), requests)
        while len(answered) < len(requests):
            answered |= worker.step([key for key in requests if key not in answered], {})
        worker.predictor.scheduler.prefixes.fit(0)
        return {key: deltas[0] for key, deltas in answered.items()}

    expected = first_tokens()
    with _only_free(200):
        failed = sum("error" in delta for delta in first_tokens().values())
        assert failed, "The KV caches were meant to be too large."
    assert first_tokens() == expected
    return f"{failed} of 16 got an error with 200 MiB free, and all the right token afterwards"


def context(folder: Path) -> str:
    """In a process of its own, since it cannot be undone."""
    need_gpu("breaking its context")
    source = save_model(folder, "minilm", "AutoModelForSequenceClassification")
    process = multiprocessing.get_context("spawn").Process(target=_break_context, args=(source,))
    process.start()
    process.join()
    assert process.exitcode == 1, process.exitcode
    return "after a failed kernel, the worker ends so that it is restarted"


def _break_context(source: Path) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    with suppress(Exception):
        worker = _worker(source)
        torch.zeros(1, device="cuda")[torch.tensor([9], device="cuda")]
        worker.predict([("w1 w2", {})])
