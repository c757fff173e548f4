"""Classifiers from few rows: what is learnt and scored on, confidence, abstaining, and what an archive gives away."""

import csv
import json
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load
from sklearn.metrics import roc_auc_score
from torch.nn.functional import normalize

from tests.support.commands import archive_of, package, predictions, refusal, tunedock, write_csv, write_recipe
from tests.support.models import ROOT, review_rows
from tests.support.servers import started
from tunedock.recipe import Layout, load_recipe
from tunedock.runs import Run
from tunedock_training.data.examples import read_examples
from tunedock_training.data.split import deal_folds
from tunedock_training.runs.opening import open_predictor
from tunedock_training.tasks.classification.confidence import abstain_below, fit_scope, fit_temperature
from tunedock_training.tasks.classification.dataset import load_dataset
from tunedock_training.tasks.classification.prototypes import names_as_texts
from tunedock_training.tasks.classification.unseen import recombine

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RECIPE = ROOT / "recipes" / "requests.yaml"
with (ROOT / "recipes" / "requests.csv").open(encoding="utf-8") as requests:
    REQUESTS = [(row["text"], row["label"]) for row in csv.DictReader(requests)]
NEW = [
    ("My package is late, where has it got to?", "track_order"),
    ("Cancel the thing I bought yesterday", "cancel_order"),
    ("The mirror came shattered", "damaged_item"),
    ("My password doesn't work any more", "account_access"),
    ("Ship it to my new address please", "change_address"),
    ("When do I get my money back?", "refund_status"),
]
ELSEWHERE = [
    "Who won the 1998 World Cup?",
    "Boil the rice for twelve minutes",
    "Mitochondria make a cell's energy",
    "Play some jazz",
    "It may rain in Lisbon on Sunday",
]


def test_ten_rows_a_label_answer_through_run(tmp_path):
    with started("run", RECIPE, cwd=tmp_path) as server:
        server.wait_ready(seconds=400)
        known = [server.predict(text, "requests").json()["result"] for text, _ in NEW]
        unknown = [server.predict(text, "requests").json()["result"] for text in ELSEWHERE]
    assert [result["label"] for result in known] == [label for _, label in NEW]
    assert sum(result["abstained"] for result in known) <= 2
    assert all(result["abstained"] and result["confidence"] < 0.3 for result in unknown)

    run = Run(tmp_path / "runs" / "requests")
    record, release = run.record(), json.loads((tmp_path / "releases" / "requests.json").read_text())
    assert record.rows == {"train": 80, "validation": 80} and release["scores"] == record.scores
    # The model gets every row that it learnt right, so a lower score comes from rows that were not learnt.
    learnt = json.loads(tunedock("evaluate", run.folder, RECIPE.with_name("requests.csv"), "--json"))
    assert record.baseline["accuracy"] < 0.7 < record.scores["accuracy"] < learnt["accuracy"]
    assert "labels equal float32's" in release["variants"]["bfloat16"]["reason"]
    report = run.report_file.read_text()
    assert all(part in report for part in ("frozen-vector baseline", "on 80 rows that", "share answered"))


@pytest.fixture(scope="module")
def with_rare_labels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rare")
    rare = [("My neighbour's parrot ate the invoice", "pets"), (ELSEWHERE[0], "sport"), ("Who won the cup?", "sport")]
    outside = [(text, "none") for text in ELSEWHERE[1:]]
    file = write_csv(folder / "rows.csv", [*REQUESTS[:30], *rare, *outside])
    # With the base model unchanged, a row's vector is one that anybody can work out.
    recipe = write_recipe(folder, MINILM, {"train": file, "out_of_scope": "none"}, method="head")
    tunedock("train", recipe, "--out", folder / "run")
    return package(folder / "run", folder / "releases"), rare


def test_no_stored_vector_gives_a_row_away(with_rare_labels):
    release, rare = with_rare_labels
    with zipfile.ZipFile(archive_of(release)) as archive:
        head = load(archive.read("model/head.safetensors"))
        stored = b"".join(archive.read(name) for name in archive.namelist())
    assert not any(text.encode() in stored for text, _ in [*rare, *REQUESTS[:30]])
    with open_predictor(MINILM) as base:
        rows, names = (torch.tensor(base.run(texts).values) for texts in zip(*rare, strict=True))
    gain, centre = head["gain"], -head["offset"] / head["gain"]
    known = torch.cat([head["weight"], head["weight"] / gain, head["means"], centre[None], gain[None], names])
    # The best that any mixture of the stored vectors and the labels' names can do, even knowing the row.
    basis = torch.linalg.svd(known, full_matrices=False)
    nearest = (normalize(rows) @ basis.Vh[1e-4 * basis.S[0] < basis.S].T).norm(dim=1)
    assert nearest.max() < 0.9


def test_rows_that_are_out_of_scope_are_scored_and_are_no_label(with_rare_labels, tmp_path):
    release, _ = with_rare_labels
    rows = [*NEW[:2], ("How tall is a giraffe?", "none"), ("Recite a sonnet", "NONE")]
    answers = predictions(release, file := write_csv(tmp_path / "rows.csv", rows))
    scores = json.loads(tunedock("evaluate", release, file, "--json"))
    assert "score_none" not in answers[0] and "abstained" not in answers[0]
    assert scores["out_of_scope_auroc"] == roc_auc_score([1, 1, 0, 0], [each["confidence"] for each in answers]) == 1
    assert (scores["rows"], scores["accuracy"], scores["out_of_scope_recall"]) == (4, 1, 1)
    other = write_csv(tmp_path / "other.csv", [("Recite a sonnet", "oos")])
    assert "--out-of-scope" in refusal("evaluate", release, other)
    assert json.loads(tunedock("evaluate", release, other, "--out-of-scope=oos", "--json"))["out_of_scope_recall"] == 1


@pytest.mark.parametrize(("labels", "each", "fits"), [(2, 2, 2), (8, 10, 3), (77, 5, 2), (77, 10, 1), (2, 200, 1)])
def test_scarce_rows_are_all_learnt_and_scored_only_by_fits_that_lack_them(tmp_path, labels, each, fits):
    file = write_csv(tmp_path / "rows.csv", [(f"text {n}", n % labels) for n in range(labels * each)])
    dataset = load_dataset(load_recipe(write_recipe(tmp_path, data={"train": file})))
    assert (len(dataset.train), len(dataset.folds)) == (labels * each, fits)
    assert len(set(dataset.validation.keys)) == len(dataset.validation) >= min(120, labels * each)
    for train, held_out in dataset.folds:
        assert not set(train.keys) & set(held_out.keys) and len(train.label_counts()) == labels


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), min_size=1), st.randoms())
def test_a_text_has_one_fold_whatever_the_order_of_rows(rows, random):
    def folds(rows):
        keys, strata = np.array(rows).T
        return set(zip(keys.tolist(), deal_folds(keys.astype(np.uint64), strata, 3, 0).tolist(), strict=True))

    assert folds(rows) == folds(random.sample(rows, len(rows))) and len(folds(rows)) == len(dict(rows))


def test_the_temperature_that_logits_were_sharpened_by_is_found():
    torch.manual_seed(0)
    logits = torch.randn(4000, 5) * 2
    truth = torch.eye(5, dtype=torch.bool)[torch.multinomial(logits.softmax(1), 1)[:, 0]]
    assert fit_temperature(logits * 3, truth, multi_label=False) == pytest.approx(3, rel=0.06)


def test_rows_that_are_out_of_scope_move_the_boundary():
    generator = np.random.default_rng(0)
    inside, outside = generator.normal([8, 0.6], [1, 0.1], (400, 2)), generator.normal([4, 0.6], [1, 0.1], (100, 2))

    def accepted(scope, rows):
        return (rows @ [scope.logit, scope.cosine] + scope.bias > 0).mean()

    blind, told = (fit_scope(inside, given, by_cosine=True) for given in (outside[:0], outside))
    assert accepted(blind, inside) > 0.95 and accepted(blind, outside) > 0.9
    assert accepted(told, inside) > 0.95 and accepted(told, outside) < 0.1


@given(st.lists(st.tuples(st.floats(0.125, 1, width=32), st.booleans()), min_size=1), st.floats(0.5, 0.99))
def test_answers_above_the_threshold_reach_the_accuracy(answers, accuracy):
    confidence, right = (np.array(column) for column in zip(*answers, strict=True))
    if (least := abstain_below(confidence, right, accuracy)) is not None:
        assert right[confidence >= least].mean() >= accuracy


def test_the_threshold_answers_as_many_as_it_can():
    confidence = np.linspace(1, 0.01, 1000)
    right = np.arange(1000) < 800
    assert 0.83 < (confidence >= abstain_below(confidence, right, 0.95)).mean() <= 0.8 / 0.95
    assert abstain_below(confidence[:5], right[:5], 0.95) is None


@pytest.mark.parametrize(
    ("labels", "texts"),
    [(["card_arrival", "AddToPlaylist"], ["card arrival", "add to playlist"]), (["0", "1"], []), (["L_0", "L_1"], [])],
)
def test_only_names_that_are_words_become_rows(labels, texts):
    assert names_as_texts(labels) == texts


def test_the_gates_texts_were_not_trained_on(tmp_path):
    texts = recombine(read_examples(write_csv(tmp_path / "rows.csv", REQUESTS), Layout()).rows, 300)
    assert len(set(texts)) == 300 and not set(texts) & {text for text, _ in REQUESTS}


def test_texts_with_no_labels_are_enough_to_judge_a_precision(run, tmp_path):
    texts = [[f"{text} {end}"] for text, _ in review_rows() for end in ("again", "too")]
    release = json.loads(package(run, tmp_path, "--data", write_csv(tmp_path / "t.csv", texts, ["text"])).read_text())
    assert "labels equal float32's" in release["variants"]["float16"]["reason"]
    assert release["scores"] == Run(run).record().scores


@pytest.mark.parametrize(
    ("words", "labels", "rows", "model"),
    [
        ("this is my order", 8, 80, "all-mpnet-base-v2"),
        ("this is my order", 3, 900, "/roberta-base"),
        ("this is my order", 30, 3000, "all-mpnet-base-v2"),
        ("wo bleibt meine Bestellung", 8, 80, "paraphrase-multilingual"),
        ("wo bleibt meine Bestellung", 3, 900, "xlm-roberta-base"),
    ],
)
def test_init_picks_a_base_for_the_size_and_the_language(tmp_path, words, labels, rows, model):
    file = write_csv(tmp_path / "rows.csv", [(f"{words} {n}", f"l{n % labels}") for n in range(rows)])
    tunedock("init", file, "--out", tmp_path / "recipe.yaml")
    (line,) = (line for line in (tmp_path / "recipe.yaml").read_text().splitlines() if line.startswith("base_model"))
    assert model in line.partition("#")[0] and line.partition("#")[2]
