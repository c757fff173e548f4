"""Throughput and latency of a classifier or an embedder.

    python -m benchmarks.serving.encoders RELEASE TWEETS REVIEWS

TWEETS and REVIEWS are CSV files with a `text` column. Every server gets the same distinct texts, one in each request.
"""

import argparse
import csv
import json
import os
import random
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.serving import servers
from benchmarks.serving.load import run_load
from tunedock.release import Release
from tunedock_serving.archive import MODEL_FOLDER, unpack
from tunedock_serving.engine.linears import has_kernels, has_vnni
from tunedock_serving.predictors.cosine_head import HEAD_FILE
from tunedock_training.models.base_model import fetch_base_model

CLIENTS = 32
# Infinity's ONNX classifier does not cut a text to the model's window.
REVIEW_CHARACTERS = 1500
# Beside the best peer that passes the gate: the least for a rate, and the most for a time.
TARGETS = {"tweets_per_s": 5, "reviews_per_s": 3, "tweet_ms": 0.4, "review_ms": 0.5}
EMBEDDING_TARGET, OTHER_ARCHITECTURES_TARGET, PLAIN_PROCESSOR_TARGET = 4, 3, 2


def read_texts(path: Path) -> list[str]:
    with path.open(encoding="utf-8", newline="") as file:
        texts = list(
            dict.fromkeys(row["text"][:REVIEW_CHARACTERS] for row in csv.DictReader(file) if row["text"].strip())
        )
    return random.Random(0).sample(texts, len(texts))


def peer_folder(release_file: Path, release: Release) -> Path:
    """The same weights with the tokenizer files that they were published with, and their ONNX forms."""
    folder = servers.TOOLS / release.digest[:12]
    if not (folder / "int8" / "model.onnx").exists():
        shutil.rmtree(folder, ignore_errors=True)
        published = fetch_base_model(release.base_model, release.base_revision).folder
        shutil.copytree(published, folder / "torch", ignore=shutil.ignore_patterns("*.bin"))
        own = unpack(release_file, folder / "archive").folder / MODEL_FOLDER
        if (own / HEAD_FILE).exists():
            raise SystemExit("The peers cannot load a cosine head. Train the model with training.head: transformers.")
        for name in ("config.json", "model.safetensors"):
            (own / name).replace(folder / "torch" / name)
        task = "feature-extraction" if release.task == "embedding" else "text-classification"
        command = [servers.infinity_python(), servers.HERE / "export_onnx.py", folder / "torch", folder, task]
        subprocess.run(command, env=os.environ | servers.QUIET, check=True)
    return folder


def contenders(release_file: Path, release: Release) -> dict:
    folder, task = peer_folder(release_file, release), release.task
    tutorial = (8, 500) if task == "embedding" else (5, 1000)
    onnx = ["--engine=optimum", "--pooling-method=mean"]
    dtype = "bfloat16" if has_kernels(torch.bfloat16) else "float32"
    return {
        "tunedock float32": lambda: servers.tunedock(release_file, "--precision=float32"),
        "tunedock": lambda: servers.tunedock(release_file),
        "tutorial": lambda: servers.stock_torchserve(folder / "torch", task, *tutorial),
        "tuned stock 8": lambda: servers.stock_torchserve(folder / "torch", task, 8, 2),
        "tuned stock 32": lambda: servers.stock_torchserve(folder / "torch", task, 32, 2),
        "infinity torch": lambda: servers.infinity(
            folder / "torch", "--engine=torch", f"--dtype={dtype}", "--no-bettertransformer"
        ),
        "infinity onnx": lambda: servers.infinity(folder / "float32", *onnx),
        "infinity onnx int8": lambda: servers.infinity(folder / "int8", *onnx),
    }


def asker(name: str, url: str, task: str):
    async def ask(session, text):
        if name.startswith("infinity"):
            path = "embeddings" if task == "embedding" else "classify"
            async with session.post(f"{url}/{path}", json={"input": [text], "model": "model"}) as response:
                (answer,) = (await response.json())["data"]
            return answer["embedding"] if task == "embedding" else max(answer, key=lambda each: each["score"])["label"]
        async with session.post(f"{url}/predictions/model", json={"text": text}) as response:
            result = json.loads(await response.read())["result"]
        return result if task == "embedding" else result["label"]

    return ask


def closeness(first: list, second: list) -> float:
    """The share of equal labels, or the lowest cosine. The gate asks for 0.99 of either."""
    if isinstance(first[0], str):
        return float(np.mean(np.array(first) == np.array(second)))
    left, right = (np.array(each) / np.linalg.norm(each, axis=1, keepdims=True) for each in (first, second))
    return float((left * right).sum(1).min())


def front_seconds(pid: int) -> float:
    """The CPU time of the gateway and of TorchServe's Java process."""
    gateway = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:2]) for process in (gateway, *gateway.children()))


def ratios(rows: dict[str, dict], release: Release) -> dict[str, str]:
    targets = dict(TARGETS)
    if release.task == "embedding" or "distilbert" not in release.base_model:
        is_small = release.task == "embedding" and "mpnet" not in release.base_model
        targets = {"tweets_per_s": EMBEDDING_TARGET if is_small else OTHER_ARCHITECTURES_TARGET}
    if not has_vnni() and not has_kernels(torch.bfloat16):
        targets |= {key: PLAIN_PROCESSOR_TARGET for key in targets if key.endswith("per_s")}
    peers = [row for name, row in rows.items() if not name.startswith("tunedock") and row["closeness"] >= 0.99]
    found = {}
    for key in TARGETS if peers and "tunedock" in rows else ():
        best = (max if key.endswith("per_s") else min)(peer[key] for peer in peers)
        found[key] = f"{rows['tunedock'][key] / best:.2f}x" + (f" (target {targets[key]}x)" if key in targets else "")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("release", "tweets", "reviews"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--requests", type=int, default=1000, help="tweets for each server; a tenth as many reviews")
    parser.add_argument("--only", help="the servers to run, separated by commas")
    arguments = parser.parse_args()
    release, count = Release.read(arguments.release), arguments.requests
    tweets, reviews = read_texts(arguments.tweets), read_texts(arguments.reviews)
    mix = [(reviews if at % 10 == 5 else tweets).pop() for at in range(count // 3)]
    crowds = {"tweets": tweets[:count], "reviews": reviews[: max(count // 10, CLIENTS)], "mix": mix}
    alone = {"tweet": [tweets.pop() for _ in range(41)], "review": [reviews.pop() for _ in range(11)]}
    warm_up = [tweets.pop() for _ in range(2 * CLIENTS)]

    reference, rows = None, {}
    for name, start in contenders(arguments.release, release).items():
        if arguments.only and name not in arguments.only.split(","):
            continue
        with start() as server:
            ask = asker(name, server.url, release.task)
            run_load(ask, warm_up, CLIENTS)
            rows[name] = row = {"server": name, "start_s": server.start_seconds}
            answers = []
            for kind, texts in crowds.items():
                before = front_seconds(server.pid)
                load = run_load(ask, texts, CLIENTS)
                row[f"{kind}_per_s"] = len(texts) / load.seconds
                # Infinity's ONNX engine reads past an embedder's length limit, so its long texts are not comparable.
                answers += load.answers if kind == "tweets" or release.task != "embedding" else []
                if kind == "tweets" and name.startswith("tunedock"):
                    row["front_cpu_ms"] = (front_seconds(server.pid) - before) / len(texts) * 1000
            for kind, texts in alone.items():
                few = texts[:3] if name == "tutorial" else texts  # Each waits out the whole batch delay.
                row[f"{kind}_ms"] = statistics.median(run_load(ask, few, 1).latencies) * 1000
            reference = reference or answers
            row["closeness"] = closeness(reference, answers)
        print(
            json.dumps({key: float(f"{value:.4g}") if key != "server" else value for key, value in row.items()}),
            flush=True,
        )
    print(json.dumps(ratios(rows, release)))


if __name__ == "__main__":
    main()
