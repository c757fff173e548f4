"""A label's name stays with its output, through every step."""

import json
import random

import pytest
from scipy.stats import spearmanr

from tests.support.commands import package, predictions, tunedock, write_csv, write_recipe
from tests.support.models import REVIEWS, save_tiny_model
from tests.support.servers import started

WORDS = ["film", "soup", "pizza", "battery", "room", "guide", "pool", "plot", "phone", "steak", "book", "bed"]
ROWS = [(f"{start} {word}", str(label)) for label, word in enumerate(WORDS) for start in ("The", "A", "My", "This")]


@pytest.fixture(scope="module")
def twelve(tmp_path_factory):
    """Trained from a base that already has twelve other labels."""
    folder = tmp_path_factory.mktemp("twelve")
    base = save_tiny_model(folder / "base", labels=list("abcdefghijkl"))
    rows = write_csv(folder / "rows.csv", ROWS)
    recipe = write_recipe(
        folder, base, {"train": rows, "validation": rows}, method="full", steps=90, learning_rate=0.005
    )
    tunedock("train", recipe, "--out", folder / "run")
    return folder / "run"


def test_a_shuffled_file_with_a_class_missing_keeps_the_names(twelve, tmp_path):
    rows = random.Random(0).sample([row for row in ROWS if row[1] != "2"], 40)
    file = write_csv(tmp_path / "rows.csv", rows)
    assert [row["prediction"] for row in predictions(twelve, file)] == [label for _, label in rows]
    assert json.loads(tunedock("evaluate", twelve, file, "--json"))["macro_f1"] == 1


def test_the_server_gives_the_same_names(twelve, tmp_path):
    with started("serve", package(twelve, tmp_path)) as server:
        answer = server.wait_ready().client.post("/v1/models/sentiment:predict", json=[text for text, _ in ROWS])
    assert [result["label"] for result in answer.json()] == [label for _, label in ROWS]
    assert list(answer.json()[0]["scores"]) == [str(number) for number in range(12)]


def test_a_base_with_the_same_labels_keeps_their_order(tmp_path):
    base = save_tiny_model(tmp_path / "base", labels=["POSITIVE", "NEGATIVE"])
    tunedock("train", write_recipe(tmp_path, base, steps=1, learning_rate=1e-9), "--out", tmp_path / "run")
    # Calibration scales the logits, which keeps their order.
    before = [row["score_POSITIVE"] for row in predictions(base, REVIEWS)]
    after = [row["score_positive"] for row in predictions(tmp_path / "run", REVIEWS)]
    assert spearmanr(before, after).statistic > 0.999
