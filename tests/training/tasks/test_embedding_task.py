import json
import random

import numpy as np
import pytest
import torch
from scipy import stats
from sentence_transformers import util
from sentence_transformers.sentence_transformer import losses

from tests.support.commands import package, predictions, refusal, tunedock, write_csv, write_recipe
from tests.support.models import REVIEWS, review_rows
from tests.support.other_tasks import save_tiny_embedder
from tunedock.recipe import load_recipe
from tunedock_training.evidence.similarity import correlations, cosines_of, rank_scores, ranks
from tunedock_training.tasks.embedding.task import _contrastive_loss, _ordering_loss

EMBEDDING = ("--set", "task=embedding")
ROWS = review_rows()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny_embedder(tmp_path_factory.mktemp("embedder") / "base")


def scored_pairs(path):
    generator = random.Random(0)
    pairs = (generator.sample(ROWS[:30], 2) for _ in range(160))
    return write_csv(path, [(a[0], b[0], 5 * (a[1] == b[1])) for a, b in pairs], ("sentence1", "sentence2", "score"))


def unscored_pairs(path):
    return write_csv(path, [(ROWS[at][0], ROWS[at + 40][0]) for at in range(32)], ("query", "passage"))


def check(tmp_path, file, *options):
    recipe = write_recipe(tmp_path, data={"train": file})
    return json.loads(tunedock("check", recipe, *EMBEDDING, *options, "--json"))


@pytest.mark.parametrize(("write", "score"), [(scored_pairs, "spearman"), (unscored_pairs, "mrr")])
def test_an_embedder_learns_its_pairs_and_is_packaged_with_what_it_learnt(tmp_path, base, write, score):
    file, run = write(tmp_path / "pairs.csv"), tmp_path / "run"
    recipe = write_recipe(tmp_path, base, {"train": file, "validation": file}, steps=40, learning_rate=0.005)
    tunedock("train", recipe, *EMBEDDING, "--out", run)
    record = json.loads((run / "run.json").read_text())
    before, after = (json.loads(tunedock("evaluate", model, file, "--json"))[score] for model in (base, run))
    assert after > before + 0.15
    assert (record["baseline"][score], record["scores"][score]) == pytest.approx((before, after), abs=1e-3)
    assert "base model" in (run / "report.html").read_text()
    release = json.loads(package(run, tmp_path / "releases").read_text())
    assert release["scores"][score] == pytest.approx(after, abs=0.02)

    assert len(predictions(run, file)[0]["embedding"]) == 32
    assert len(predictions(run, REVIEWS)) == len(ROWS)
    assert "need pairs" in refusal("evaluate", run, REVIEWS)
    tunedock("train", recipe, *EMBEDDING, "--out", run, "--set", f"minimum_score={{{score}: 1}}")
    if after < 1:
        assert "below 1" in refusal("package", run, "--out", tmp_path / "refused")


def test_columns_are_found_or_named(tmp_path):
    report = check(tmp_path, scored_pairs(tmp_path / "scored.csv"))
    assert report["columns"] == {"text": "sentence1", "pair": "sentence2", "similarity": "score"}
    assert (report["rows"], report["validation_overlap"]["rows"]) == (160, 0)
    tunedock("init", tmp_path / "scored.csv", "--task", "embedding", "--out", tmp_path / "drafted.yaml")
    assert load_recipe(tmp_path / "drafted.yaml").data.similarity == "score"

    rows = [(f"a {at}", f"b {at}", f"{at},5") for at in range(9)]
    own = write_csv(tmp_path / "own.csv", [*rows, ("c", "", "1")], ("Left", "Right", "Score"))
    assert "data.pair" in refusal("check", write_recipe(tmp_path, data={"train": own}), *EMBEDDING)
    report = check(tmp_path, own, "--set", "data.text=left", "--set", "data.pair=right")
    assert (report["similarities"], report["skipped_lines"]) == ({"lowest": 0.5, "highest": 8.5}, [11])
    bare = write_csv(tmp_path / "bare.csv", rows[1:], rows[0])
    assert check(tmp_path, bare, *["--set=data.text=0", "--set=data.pair=1", "--set=data.similarity=2"])["rows"] == 9


@pytest.mark.parametrize(
    ("third", "cells", "message"),
    [("label", "010", "data.similarity"), ("score", "1x3", "line 3"), ("score", "222", "same similarity")],
)
def test_scores_that_cannot_be_used_are_refused(tmp_path, third, cells, message):
    file = write_csv(tmp_path / "pairs.csv", zip("abc", "def", cells, strict=True), ("text", "pair", third))
    assert message in refusal("check", write_recipe(tmp_path, data={"train": file}), *EMBEDDING)


def test_passes_of_one_row_are_refused(tmp_path, base):
    recipe = write_recipe(tmp_path, base, {"train": unscored_pairs(tmp_path / "pairs.csv")}, gradient_accumulation=16)
    assert "only one" in refusal("train", recipe, *EMBEDDING, "--out", tmp_path / "run")


def test_losses_and_scores_match_their_references():
    torch.manual_seed(0)
    vectors, similarities = torch.nn.functional.normalize(torch.randn(12, 3, 8), dim=2), torch.randint(4, (12,)).float()
    texts = list(vectors.unbind(1))
    expected = losses.CoSENTLoss(None).compute_loss_from_embeddings(texts[:2], similarities)
    torch.testing.assert_close(_ordering_loss(vectors, similarities), expected)
    expected = losses.MultipleNegativesRankingLoss(None).compute_loss_from_embeddings(texts, None)
    torch.testing.assert_close(_contrastive_loss(vectors, torch.arange(36).view(12, 3)), expected)
    cosines = util.pairwise_cos_sim(*texts[:2])
    assert correlations(cosines_of(vectors.numpy()), similarities.numpy()) == pytest.approx(
        {"spearman": stats.spearmanr(cosines, similarities)[0], "pearson": stats.pearsonr(cosines, similarities)[0]}
    )


def test_a_repeated_text_is_not_its_own_wrong_answer():
    keys = np.array([[0, 3], [1, 3], [2, 4], [2, 5]])
    vectors = np.eye(2, dtype=np.float32)[[[0, 0], [0, 0], [1, 1], [1, 1]]]
    assert rank_scores(ranks(vectors, keys)) == {"mrr": 1, "recall_at_1": 1}
    assert _contrastive_loss(torch.from_numpy(vectors), torch.from_numpy(keys)) < 1e-6


def test_a_file_with_only_a_header_is_named_as_such(tmp_path):
    recipe = write_recipe(tmp_path, data={"train": write_csv(tmp_path / "pairs.csv", [], ("query", "passage"))})
    assert "has no rows" in refusal("check", recipe, *EMBEDDING)
