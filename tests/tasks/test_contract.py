"""What holds for every task in the registry, from `init` to a served answer. One comes from another package."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import httpx
import pytest

from tests.support.commands import digest_of, package, predictions, refusal, tunedock, write_csv
from tests.support.models import ROOT, review_rows, save_tiny_model
from tests.support.other_tasks import save_tiny_embedder, save_tiny_generator
from tests.support.servers import started
from tunedock.release import Release
from tunedock.runs import Run
from tunedock.tasks import BUILT_IN, all_tasks, get_task
from tunedock_training.runs.opening import open_predictor

KEY = "key-for-tests"
ROWS = review_rows()[:60]
TEXTS = [text for text, _ in ROWS]
# For each task: its base model, its file's header and rows, and the key of a result that holds the answer.
EXAMPLES = {
    "classification": (save_tiny_model, ("text", "label"), ROWS, "scores"),
    "embedding": (save_tiny_embedder, ("text", "pair"), list(pairwise(TEXTS)), "embedding"),
    "generation": (save_tiny_generator, ("prompt", "answer"), ROWS, "text"),
    "rating": (save_tiny_model, ("text", "stars"), [(text, 1 + 4 * (y == "positive")) for text, y in ROWS], "stars"),
}


@pytest.fixture(scope="module", autouse=True)
def outside_package(tmp_path_factory):
    """As pip would leave it."""
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(Path(__file__).with_name("rating"), site / "rating")
    (metadata := site / "rating-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: rating\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[tunedock.tasks]\nrating = rating:Rating\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        all_tasks.cache_clear()
        yield
    all_tasks.cache_clear()


@pytest.fixture(scope="module", params=[*BUILT_IN, "rating"])
def task(request):
    return get_task(request.param)


@pytest.fixture(scope="module")
def folder(task, tmp_path_factory):
    """It has the recipe that `init` wrote, with a tiny base model in place of the suggested one."""
    folder, (save_base, header, rows, _) = tmp_path_factory.mktemp(task.name), EXAMPLES[task.name]
    recipe = folder / "recipe.yaml"
    tunedock("init", write_csv(folder / "sentiment.csv", rows, header), "--task", task.name, "--out", recipe)
    save_base(folder / "base")
    recipe.write_text(re.sub(r"base_model: \S+/\S+", "base_model: base", recipe.read_text()))
    return folder


@pytest.fixture(scope="module")
def trained(folder):
    settings = "training.steps=12", "training.learning_rate=0.01", "data.validation_fraction=0.2"
    tunedock("train", folder / "recipe.yaml", "--out", folder / "run", *(f"--set={each}" for each in settings))
    return Run(folder / "run")


@pytest.fixture(scope="module")
def packaged(trained, folder):
    return package(trained.folder, folder / "releases")


@pytest.fixture(scope="module")
def server(packaged):
    options = "--workers=1", "--threads=1", "--batch-size=8", "--precision=float32"
    with started("serve", packaged, *options, key=KEY, environment={"TUNEDOCK_API_KEYS": KEY}) as server:
        yield server.wait_ready(180)


def test_check_shows_the_rows_and_the_plan(task, folder):
    report = json.loads(tunedock("check", folder / "recipe.yaml", "--json"))
    assert report["rows"] == len(EXAMPLES[task.name][2])
    assert report["first_row"][EXAMPLES[task.name][1][0]] == TEXTS[0]
    assert report["steps"] > 0 and report["tokens"]["longest"] > 3


def test_a_key_of_another_task_is_refused(task, folder):
    foreign = next(key for key in ("data.messages", "data.negative") if key not in task.keys)
    assert f"{foreign} is for" in refusal("check", folder / "recipe.yaml", "--set", f"{foreign}=other")


def test_the_run_has_scores_beside_a_baseline_and_a_report(task, trained):
    record = trained.record()
    assert record.scores.keys() & task.scores.keys() and record.baseline.keys() == record.scores.keys()
    assert all(task.scores[name].title in trained.report_file.read_text() for name in record.scores)


def test_the_archive_scores_and_predicts_as_the_run_does(task, folder, trained, packaged):
    assert Release.read(packaged).task == task.name
    file = write_csv(folder / "few.csv", EXAMPLES[task.name][2][:8], EXAMPLES[task.name][1])
    run, archive = (json.loads(tunedock("evaluate", each, file, "--json")) for each in (trained.folder, packaged))
    assert run["rows"] == 8 and archive == pytest.approx(run, rel=1e-3)
    rows = predictions(packaged, file, *["--max-tokens=4"] * task.generates)
    assert len(rows) == 8 and all(row.get("prediction", row.get("embedding")) is not None for row in rows)


def test_compare_finds_no_difference_between_a_run_and_itself(task, folder, trained):
    file = write_csv(folder / "few.csv", EXAMPLES[task.name][2][:8], EXAMPLES[task.name][1])
    if task.name not in BUILT_IN:
        assert "has no comparison" in refusal("compare", trained.folder, trained.folder, file)
        return
    result = json.loads(tunedock("compare", trained.folder, trained.folder, file, "--json"))
    scores = json.loads(tunedock("evaluate", trained.folder, file, "--json"))
    assert (result["verdict"], result["changed"], result["rows"]) == ("no clear difference", 0, 8)
    assert {name: each["b"] for name, each in result["scores"].items()} == pytest.approx(
        {name: scores[name] for name in result["scores"]}
    )


def test_each_route_gives_the_offline_answer_in_a_crowd_and_a_bad_request_fails_alone(task, packaged, server):
    texts, key = TEXTS[:6], EXAMPLES[task.name][3]
    with open_predictor(str(packaged), precision="float32") as predictor:
        results = [predictor.predict([text], **{"max_tokens": 12} if task.generates else {})[0] for text in texts]
    expected = [pytest.approx(result[key], abs=1e-4) for result in results]

    def ask(text):
        return server.client.post("/predictions/sentiment", json={"input": text, "max_token_number": 12})

    with ThreadPoolExecutor(7) as pool:
        *good, bad = pool.map(ask, [*texts, ""])
    answers = [response.json()["result"] for response in good]
    assert [each[key] if isinstance(each, dict) else each for each in answers] == expected
    assert bad.status_code == 400
    body = {"instances": texts, "max_token_number": 12, "full": True}
    listed = server.client.post("/v1/models/sentiment:predict", json=body).json()["predictions"]
    assert [result[key] for result in listed] == expected
    assert server.client.post("/score", json=task.sample_request).status_code == 200


def test_it_says_what_it_serves_and_needs_a_key_for_everything_else(task, packaged, server):
    ready = server.client.get("/readyz").json()
    assert (ready["task"], ready["digest"]) == (task.name, digest_of(packaged))
    assert server.status("/docs") == 200
    paths = ("/score", "/v1/embeddings", "/v1/completions", "/v1/chat/completions")
    assert {httpx.post(server.url + path, json=["a"], trust_env=False).status_code for path in paths} == {401, 404}


def test_no_code_tests_a_tasks_name():
    names = "|".join(BUILT_IN)
    testing = re.compile(rf"""(==|!=|\bin|\bcase) [(\[{{]?"({names})"|"({names})" (==|!=)""")
    packages = [ROOT / "tunedock", *ROOT.glob("*/tunedock_*")]
    assert not [path for each in packages for path in each.rglob("*.py") if testing.search(path.read_text())]
