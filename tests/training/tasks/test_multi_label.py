import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support.commands import package, predictions, refusal, tunedock, write_csv, write_recipe
from tunedock.errors import UserError
from tunedock.recipe import Layout, load_recipe
from tunedock_training.data.examples import read_examples
from tunedock_training.models.base_model import fetch_base_model
from tunedock_training.tasks.classification.data import ClassificationData
from tunedock_training.tasks.classification.task import Classification

EXPECTED = [("a",), ("b",), ("a", "b"), ()]
TOPICS = {"film": "arts", "soup": "food", "phone": "tech"}


def labels_of(tmp_path, cells, header=("label",), **layout):
    rows = [(f"text {n}", *([cell] if isinstance(cell, str) else cell)) for n, cell in enumerate(cells)]
    path = write_csv(tmp_path / "rows.csv", rows, ("text", *header))
    return [row.labels for row in read_examples(path, Layout(**layout)).rows]


@pytest.mark.parametrize(
    ("cells", "layout"),
    [
        (["a", "b", "a,b", ""], {}),
        (["a", "b", "B ; a; a", ""], {}),
        (["a", "b", "a b", ""], {"label_separator": " "}),
        (["['a']", '["b"]', "['a' 'b']", "[]"], {}),
        (["[0]", "[1]", "[0 1]", "[]"], {"label_names": ["a", "b"]}),
        ([(1, 0), (0, "1.0"), ("TRUE", "yes"), (0, "")], {"header": "ab", "label": ["a", "b"]}),
    ],
)
def test_ways_to_write_several_labels(tmp_path, cells, layout):
    assert labels_of(tmp_path, cells, **layout) == EXPECTED


def test_a_comma_inside_a_name_separates_nothing(tmp_path):
    cells = ["Food, drink", "Home, garden", "Food"]
    assert labels_of(tmp_path, cells) == [(cell,) for cell in cells]
    assert labels_of(tmp_path, ["4", "5", "4,5"])[-1] == ("4,5",)
    assert labels_of(tmp_path, ["a", "b", "a,b"], multi_label=False)[-1] == ("a,b",)


def test_a_mark_that_is_neither_yes_nor_no_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 3, has '-1' in the column 'b'"):
        labels_of(tmp_path, [(1, 0), (0, -1)], header="ab", label=["a", "b"])


def test_from_a_recipe_to_an_archive(tmp_path, base_model, run):
    subsets = [words for size in range(4) for words in itertools.permutations(TOPICS, size)]
    rows = [(" ".join([start, *words]), sorted(map(TOPICS.get, words))) for start in ("The", "A") for words in subsets]
    file = write_csv(tmp_path / "rows.csv", [(text, ",".join(labels)) for text, labels in rows])
    recipe = write_recipe(tmp_path, base_model, {"train": file, "validation": file}, steps=40, batch_size=32)
    tunedock(
        "train", recipe, "--out", tmp_path / "run", "--set=training.method=full", "--set=training.learning_rate=.01"
    )
    thresholds = json.loads((tmp_path / "run" / "run.json").read_text())["manifest"]["thresholds"]
    assert len(set(thresholds)) == 3 and "Threshold" in (tmp_path / "run" / "report.html").read_text()

    release = package(tmp_path / "run", tmp_path / "releases")
    assert [row["prediction"] for row in predictions(release, file)] == [labels for _, labels in rows]
    assert json.loads(release.read_text())["scores"]["micro_f1"] == 1
    assert "share no label" in refusal("compare", run, release, file)


@pytest.mark.parametrize(
    ("cells", "weights", "ratio"),
    [("xxxy", None, 1), ("xxxy", "balanced", 3), ("xxxy", {"Y": 5}, 5), (["x", "x", "x,y", "y"], {"y": 3}, 2)],
)
def test_class_weights_scale_the_loss_of_a_label(tmp_path, base_model, cells, weights, ratio):
    file = write_csv(tmp_path / "rows.csv", enumerate(cells))
    recipe = load_recipe(write_recipe(tmp_path, data={"train": file, "validation": file}, class_weights=weights))
    task = Classification(ClassificationData(recipe))
    predictor = task.untrained(fetch_base_model(str(base_model)), recipe.training)
    rows = task.encode(predictor, task.train)

    def undecided(**_):
        return SimpleNamespace(logits=torch.zeros(1, 2))

    common, rare = (task.step(predictor, undecided, rows, np.array([index]))[0] for index in (0, 3))
    assert rare / common == pytest.approx(ratio)


@pytest.mark.parametrize(("weights", "message"), [({"good": 2}, "names 'good'"), ("auto", "write `balanced`")])
def test_wrong_class_weights_are_named(tmp_path, weights, message):
    assert message in refusal("check", write_recipe(tmp_path, class_weights=weights))
