"""The encoders' fast path, beside transformers on padded batches."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu.fixtures import DEVICE, ON_GPU, save_model, seconds, texts
from tunedock_serving.limits import Limits
from tunedock_serving.predictors import FastPath
from tunedock_training.runs.opening import load_model
from tunedock_training.tasks.base import reference_predictor

TARGET = 5
_BATCH = 32


def graphs(folder: Path, shape: str) -> str:
    auto_class, task = ("AutoModel", "embedding")
    if shape in ("distilbert", "roberta", "modernbert"):
        auto_class, task = "AutoModelForSequenceClassification", "classification"
    source = str(save_model(folder, shape, auto_class, initializer_range=0.04))
    tweets, reviews = texts(2048 if ON_GPU else 64), texts(256 if ON_GPU else 4, (100, 480))
    model = load_model(source, task=task)
    plain = reference_predictor(model)
    expected = plain.run([*tweets[:300], *reviews[:20]]).values
    reports = []
    for precision, tolerance in {"float32": 1e-3, "bfloat16": 0.1, "float16": 0.02}.items():
        if not ON_GPU and precision == "float16":
            continue
        fast = type(plain)(model, FastPath(precision, DEVICE, folder))
        fast.prepare_to_serve(Limits())
        for size in (320, 7, 1):
            some = [*tweets[:300], *reviews[:20]][: size * 50]
            found = np.concatenate([fast.run(some[at : at + size]).values for at in range(0, len(some), size)])
            assert (gap := plain.distance(expected[: len(found)], found)) < tolerance, (precision, size, gap)

    def rate(run, rows: list[str], size: int) -> float:
        return len(rows) / seconds(lambda: [run(rows[at : at + size]) for at in range(0, len(rows), size)])

    def eager(dtype: torch.dtype):
        module = deepcopy(model.module).to(dtype)

        @torch.inference_mode()
        def run(batch: list[str]) -> torch.Tensor:
            inputs = plain.tokenizer(batch, padding=True, truncation=True, max_length=512, return_tensors="pt")
            return module(**inputs.to(DEVICE))[0][:, 0].cpu()

        return run

    peers = [eager(dtype) for dtype in (torch.float32, torch.float16 if ON_GPU else torch.bfloat16)]
    for title, rows, size in (("lone", tweets[:64], 1), ("tweets", tweets, _BATCH), ("reviews", reviews, _BATCH)):
        ours, (full, half) = rate(fast.run, rows, size), (rate(peer, rows, size) for peer in peers)
        reports.append(f"{title} {ours:,.0f}/s, {ours / full:.1f}x float32 and {ours / half:.1f}x 16-bit eager")
    return f"{'; '.join(reports)} (target {TARGET}x float32)"
