"""Accuracy and confidence of a classifier with default settings, beside logistic regression on frozen vectors.

Files are CSV, with the columns text and label. Each seed is one whole `tunedock train`, and one line of JSON.
"""

import argparse
import csv
import io
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tunedock_training.runs.opening import open_predictor
from tunedock_training.tasks.classification.reporting import calibration

Rows = list[tuple[str, str]]


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


def few(rows: Rows, each: int, seed: int) -> Rows:
    seen: Counter[str] = Counter()
    kept = []
    for row in random.Random(seed).sample(rows, len(rows)):
        seen[row[1]] += 1
        kept += [row] * (seen[row[1]] <= each)
    return kept


def train(rows: Rows, model: str, seed: int, folder: Path) -> float:
    """The seconds that it took."""
    csv.writer(text := io.StringIO()).writerows([("text", "label"), *rows])
    (folder / "train.csv").write_text(text.getvalue(), encoding="utf-8")
    recipe = {"name": "few", "task": "classification", "base_model": model, "data": {"train": "train.csv"}}
    (folder / "recipe.yaml").write_text(json.dumps(recipe | {"training": {"seed": seed}}))
    started = time.monotonic()
    command = [sys.executable, "-m", "tunedock", "train", "recipe.yaml", "--out", "run"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--other", type=Path, required=True, help="messages that fit none of the labels")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, nargs="+", default=[sys.maxsize], help="how many to draw of each label")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--target", type=float, default=0, help="of the mean accuracy, besides the baseline's")
    options = parser.parse_args()
    texts, truth = zip(*read(options.test), strict=True)
    others = [text for text, _ in read(options.other)[:1000]]
    frozen = SentenceTransformer(options.model)
    test_vectors = frozen.encode(list(texts))
    missed = False
    for each in options.rows:
        results = []
        for seed in options.seeds:
            rows = few(read(options.train), each, seed)
            with tempfile.TemporaryDirectory() as folder:
                seconds = train(rows, options.model, seed, Path(folder))
                with open_predictor(f"{folder}/run") as model:
                    answers = model.predict([*texts, *others])
            labels = [answer["label"] for answer in answers[: len(texts)]]
            confidence, right = np.array([answer["confidence"] for answer in answers]), np.equal(labels, truth)
            baseline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
            baseline.fit(frozen.encode([text for text, _ in rows]), [label for _, label in rows])
            results.append(
                {
                    "accuracy": right.mean(),
                    "baseline": baseline.score(test_vectors, truth),
                    "macro_f1": f1_score(truth, labels, average="macro"),
                    "calibration_error": calibration(confidence[: len(texts)], right)[1],
                    "auroc": roc_auc_score(np.arange(len(answers)) < len(texts), confidence),
                    "seconds": seconds,
                }
            )
            figures = {name: round(float(value), 4) for name, value in results[-1].items()}
            print(json.dumps({"rows": len(rows), "seed": seed} | figures), flush=True)
        means = {name: round(float(np.mean([result[name] for result in results])), 4) for name in results[0]}
        print(json.dumps({"rows": len(rows), "seed": "mean"} | means), flush=True)
        missed |= means["accuracy"] < max(options.target, means["baseline"])
    sys.exit(missed)


if __name__ == "__main__":
    main()
