import json
import subprocess

import pytest

from tests.support.commands import TUNEDOCK, package, refusal, tunedock, write_csv, write_recipe
from tests.support.models import review_rows
from tunedock_training.tasks.classification.task import Classification

RATES = "--set=search.space.learning_rate={low: 1e-5, high: 2e-2, log: true}"


def record(run):
    return json.loads((run / "run.json").read_text())


@pytest.fixture(scope="module")
def searched(tmp_path_factory, base_model):
    folder = tmp_path_factory.mktemp("search")
    recipe = write_recipe(folder, base_model, {"validation_fraction": 0.1}, steps=18, learning_rate=0.005)
    command = ["tune", recipe, RATES, "--set=search.trials=6"]
    tunedock(*command, "--out", folder / "run")
    return command, folder / "run"


def test_laggards_are_pruned_and_the_best_trial_is_the_model(searched):
    _, run = searched
    best, *others = trials = record(run)["trials"]
    assert sorted(trial["number"] for trial in trials) == [1, 2, 3, 4, 5, 6]
    assert next(trial for trial in trials if trial["number"] == 1)["settings"] == {"learning_rate": 0.005}
    assert any(trial["outcome"] == "pruned" and trial["steps"] < 18 for trial in others)
    assert best["scores"]["macro_f1"] == max(
        each["scores"]["macro_f1"] for each in trials if each["outcome"] == "complete"
    )
    assert record(run)["recipe"]["training"]["learning_rate"] == best["settings"]["learning_rate"]
    assert (run / "report.html").read_text().count(">pruned<") == sum(each["outcome"] == "pruned" for each in trials)
    assert not (run / "checkpoints").exists()


def test_a_killed_search_resumes_to_the_same_trials(searched, tmp_path):
    command, whole = searched
    run = tmp_path / "run"
    with subprocess.Popen([TUNEDOCK, *command, "--out", run], stderr=subprocess.PIPE, text=True) as process:
        assert any("Trial 3 of 6" in line for line in process.stderr)
        assert any("validation" in line for line in process.stderr)
        process.kill()
    assert not (run / "run.json").exists()
    tunedock(*command, "--out", run)
    resumed, expected = ({each["number"]: each["settings"] for each in record(at)["trials"]} for at in (run, whole))
    assert resumed.keys() == expected.keys() and [resumed[at] for at in (1, 2, 3, 4)] == [
        expected[at] for at in (1, 2, 3, 4)
    ]


def test_a_diverging_trial_does_not_end_the_search(tmp_path, base_model):
    recipe = write_recipe(tmp_path, base_model, steps=3, method="full", learning_rate=1e30)
    space = "--set=search={trials: 4, space: {learning_rate: [1e30, 0.001]}}"
    tunedock("tune", recipe, space, "--out", tmp_path / "run")
    outcomes = {each["settings"]["learning_rate"]: each["outcome"] for each in record(tmp_path / "run")["trials"]}
    assert outcomes == {1e30: "diverged", 0.001: "complete"}


def test_training_on_validation_too_scores_the_test_file_once_and_leaves_the_gate_no_labels(
    tmp_path, base_model, monkeypatch
):
    test, run = write_csv(tmp_path / "test.csv", review_rows()[:7]), tmp_path / "run"
    scored, score = [], Classification.score
    monkeypatch.setattr(
        Classification, "score", staticmethod(lambda *both: scored.append(len(both[1])) or score(*both))
    )
    recipe = write_recipe(tmp_path, base_model, {"test": test, "validation_fraction": 0.1}, steps=3)
    tunedock("tune", recipe, "--set=search={trials: 2, train_on_validation: true}", "--out", run)
    assert scored == [7]
    assert json.loads(tunedock("evaluate", run, test, "--json")) == {"rows": 7, **record(run)["test_scores"]}
    assert json.loads(package(run, tmp_path / "releases").read_text())["scores"] == record(run)["scores"]
    (run / "unseen.jsonl").unlink()
    assert "--data FILE" in refusal("package", run, "--out", tmp_path / "releases")
    package(run, tmp_path / "releases", "--data", test)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{seed: [1, 2]}", "'learning_rate', 'epochs'"),
        ("{warmup: [0.1, 2]}", "warmup: Input should be less than 1"),
        ("{learning_rate: {low: 2, high: 1}}", "must be below high"),
        ("{lora.rank: 8}", "write a list of numbers"),
    ],
)
def test_a_space_that_cannot_work_is_refused_at_once(tmp_path, space, message):
    assert message in refusal("tune", write_recipe(tmp_path), f"--set=search.space={space}")
