"""The predictor with no server, beside transformers in float32 on padded batches of 32. It uses a GPU if there is one.

python -m benchmarks.serving.in_process RELEASE TWEETS
"""

import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.serving.encoders import read_texts
from tunedock_serving.archive import MODEL_FOLDER, unpack
from tunedock_serving.predictors import choose_precisions, load_predictor, predictor_class


def rate(run, texts: list[str], batch: int) -> int:
    for timed in (texts[:batch], texts) if not torch.cuda.is_available() else (texts, texts):
        started = time.perf_counter()
        for start in range(0, len(timed), batch):
            run(timed[start : start + batch])
    return round(len(texts) / (time.perf_counter() - started))


def main(release: str, tweets: str) -> None:
    texts = read_texts(Path(tweets))[: 8192 if torch.cuda.is_available() else 512]
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        archive = unpack(Path(release), Path(scratch))
        folder, manifest = archive.folder / MODEL_FOLDER, archive.manifest
        eager = predictor_class(manifest)(predictor_class(manifest).load(folder, manifest))

        def padded(batch: list[str]) -> None:
            eager.forward(eager.tokenize(batch, padding=True, return_tensors="pt").to(eager.device)).cpu()

        print(f"padded eager float32 on {eager.device}: {rate(padded, texts, 32)} texts a second")
        for precision in choose_precisions(manifest, eager.device.type, "auto"):
            predictor = load_predictor(folder, manifest, precision=precision)
            print(f"{precision}: {rate(predictor.run, texts, 128)} texts a second")


if __name__ == "__main__":
    main(*sys.argv[1:])
