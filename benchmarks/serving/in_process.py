"""The predictor with no server, beside transformers in float32 and, on a processor, beside OpenVINO.

    python -m benchmarks.serving.in_process RELEASE TWEETS REVIEWS

Engines that pad get batches of like length.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.serving import openvino_peer
from benchmarks.serving.encoders import peer_folder, read_texts
from tunedock.release import Release
from tunedock_serving.archive import MODEL_FOLDER, unpack
from tunedock_serving.limits import Limits
from tunedock_serving.predictors import choose_precisions, load_predictor, predictor_class


def seconds(run: Callable, batches: list[list[str]]) -> list[float]:
    """For each batch, after a warm-up on the same ones."""
    times = []
    for batch in batches * 2:
        started = time.perf_counter()
        run(batch)
        times.append(time.perf_counter() - started)
    return times[len(batches) :]


def report(name: str, run: Callable, tweets: list[str], reviews: list[str]) -> None:
    ordered = sorted(tweets, key=len)
    rate = len(tweets) / sum(seconds(run, [ordered[at : at + 32] for at in range(0, len(tweets), 32)]))
    tweet, review = (statistics.median(seconds(run, [[text] for text in each])) for each in (tweets[:40], reviews))
    print(f"{name}: {rate:.0f} tweets a second; alone, a tweet {tweet * 1000:.1f} ms and a review {review * 1000:.1f}")


def main(release: Path, tweet_file: Path, review_file: Path) -> None:
    texts, reviews = read_texts(tweet_file), read_texts(review_file)[:9]
    tweets, calibration = texts[: 8192 if torch.cuda.is_available() else 384], texts[-64:]
    with tempfile.TemporaryDirectory() as scratch:
        archive = unpack(release, Path(scratch))
        folder, manifest, kind = archive.folder / MODEL_FOLDER, archive.manifest, predictor_class(archive.manifest)
        eager = kind(kind.load(folder, manifest))
        report(f"transformers float32 on {eager.device}", eager.run, tweets, reviews)
        for precision in choose_precisions(manifest, eager.device.type, "auto"):
            predictor = load_predictor(folder, manifest, precision=precision)
            predictor.prepare_to_serve(Limits())
            report(f"tunedock {precision}", predictor.run, tweets, reviews)
        if eager.device.type == "cpu":
            onnx = peer_folder(release, Release.read(release)) / "float32" / "model.onnx"
            for name, run in openvino_peer.engines(onnx, eager.tokenize, calibration, torch.get_num_threads()):
                report(name, run, tweets, reviews)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
