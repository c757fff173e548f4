"""Scores, the report, comparisons and the minimum score."""

import csv
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from tests.support.commands import predictions, tunedock, write_csv, write_recipe
from tests.support.models import REVIEWS, review_rows, save_tiny_model
from tunedock.cli import main
from tunedock.errors import UserError
from tunedock.runs import Run
from tunedock_training.evidence.bootstrap import difference_intervals
from tunedock_training.evidence.metrics import scores
from tunedock_training.evidence.thresholds import tune_thresholds
from tunedock_training.evidence.verdicts import refuse_below_minimum, warn_if_diverged
from tunedock_training.tasks.classification.reporting import calibration

ATTACK = '=<script>alert(1)</script><img src="x">'
ONE_HOT = np.eye(5, dtype=bool)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
@pytest.mark.filterwarnings("ignore:A single label")
def test_scores_match_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    assert scores(ONE_HOT[truth], ONE_HOT[predicted], multi_label=False) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, predicted),
            "macro_f1": reference.f1_score(truth, predicted, average="macro"),
            "macro_recall": reference.recall_score(truth, predicted, labels=np.unique(truth), average="macro"),
        }
    )


def test_multi_label_scores_match_scikit_learn():
    truth, predicted = np.random.default_rng(0).random((2, 200, 4)) < 0.3
    found = scores(truth, predicted, multi_label=True)
    assert found["accuracy"] == reference.accuracy_score(truth, predicted)
    for kind in ("macro", "micro"):
        assert found[f"{kind}_f1"] == pytest.approx(reference.f1_score(truth, predicted, average=kind))


@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_beats_the_tuned_one(seed):
    generator = np.random.default_rng(seed)
    values = generator.integers(1, 20, (100, 2)).astype(np.float32) / 20
    truth = generator.random((100, 2)) < values * [1, 0]
    tuned, shared = tune_thresholds(truth, values)
    best = max(reference.f1_score(truth[:, 0], values[:, 0] >= each) for each in np.unique(values))
    assert reference.f1_score(truth[:, 0], values[:, 0] >= tuned) == pytest.approx(best)
    assert 0 < shared < 1


def test_calibration_worked_by_hand():
    bins, error = calibration(np.array([1, 1, 0.55, 0.55]), np.array([True, False, True, True]))
    assert (bins, error) == ([(0.55, 1, 2), (1, 0.5, 2)], pytest.approx(0.475))


def test_the_interval_is_that_of_a_paired_difference():
    truth, first, second = (
        ONE_HOT[[0] * 1000],
        ONE_HOT[[1] * 300 + [0] * 700],
        ONE_HOT[[0] * 60 + [1] * 260 + [0] * 680],
    )
    margin = 1.96 * np.sqrt((0.08 - 0.04**2) / 1000)
    assert difference_intervals(truth, first, second)["accuracy"] == pytest.approx(
        (0.04 - margin, 0.04 + margin), abs=2e-3
    )


def test_a_loss_that_blows_up_is_called_diverged():
    assert not warn_if_diverged([{"loss": loss} for loss in (0.7, 3, 0.4, 0.2)])
    assert "diverged" in warn_if_diverged([{"loss": loss} for loss in (0.7, 3, 40, 22)])[0]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.text += data


def test_a_useless_run_says_so_and_its_report_keeps_text_as_text(tmp_path, base_model, capsys):
    file = write_csv(tmp_path / "rows.csv", [(ATTACK, "<b>"), (ATTACK, "</table>")] * 2)
    recipe = write_recipe(tmp_path, base_model, {"train": file, "validation": file}, steps=1)
    assert main(["train", str(recipe), "--out", str(tmp_path / "run")]) == 0
    assert "WARNING: This model does no better" in capsys.readouterr().err
    page = Page(tmp_path / "run" / "report.html")
    assert ATTACK in page.text and "</table>" in page.text and "does no better" in page.text
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href"}


def test_a_run_records_what_repeats_it(run, tmp_path):
    record = Run(run).record()
    assert (record.baseline["accuracy"], record.warnings) == (0.5, [])
    assert record.recipe["training"].items() >= {"seed": 0, "max_length": 64}.items()
    (tmp_path / "again.yaml").write_text(json.dumps(record.recipe))
    assert "steps: 144" in tunedock("check", tmp_path / "again.yaml")
    wrong = sum(row["label"] != row["prediction"] for row in predictions(run, REVIEWS))
    assert f"{wrong} of the 180 rows are wrong" in Page(run / "report.html").text


def test_the_minimum_score_changes_without_training(run, tmp_path):
    copy, recipe = shutil.copytree(run, tmp_path / "run"), run.parent / "recipe.yaml"
    tunedock("train", recipe, "--out", copy, "--set", "minimum_score=0.6")
    refuse_below_minimum(Run(copy), {"accuracy": 0.1, "macro_f1": 0.6})
    with pytest.raises(UserError, match=r"macro_f1 is 0\.5900, below 0\.6"):
        refuse_below_minimum(Run(copy), {"accuracy": 0.9, "macro_f1": 0.59})


def test_compare_matches_labels_by_name_and_lists_what_changed(run, tmp_path):
    untrained = save_tiny_model(tmp_path / "untrained", labels=["POSITIVE", "NEGATIVE"])
    file = write_csv(
        tmp_path / "rows.csv", [*review_rows(), *((f"={text}", label) for text, label in review_rows()[:20])]
    )
    result = json.loads(tunedock("compare", untrained, run, file, "--json", "--out", tmp_path / "changed.csv"))
    assert result["verdict"] == "better"
    for side, model in (("a", untrained), ("b", run)):
        assert result["scores"]["macro_f1"][side] == json.loads(tunedock("evaluate", model, file, "--json"))["macro_f1"]
    assert (result["fixed"] - result["broken"]) / 200 == pytest.approx(result["scores"]["accuracy"]["difference"])
    with (tmp_path / "changed.csv").open(encoding="utf-8-sig") as written:
        changed = list(csv.DictReader(written))
    assert len(changed) == result["changed"] and changed[-1]["text"].startswith("'=")
    assert tunedock("compare", run, untrained, file).startswith("B is worse than A")
    assert tunedock("compare", run, run, file).startswith("No clear difference")
