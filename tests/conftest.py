import os
import statistics

import pytest
from hypothesis import settings

from tests.support.commands import package, predictions, tunedock, write_recipe
from tests.support.models import REVIEWS, save_tiny_model
from tests.support.other_tasks import save_tiny_embedder, save_tiny_generator

os.environ["PULUMI_SKIP_UPDATE_CHECK"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-bert"
    return save_tiny_model(folder, hidden_dropout_prob=0, attention_probs_dropout_prob=0)


def _train(folder, base_model, seed):
    recipe = write_recipe(folder, base_model, {"validation": REVIEWS}, steps=144, learning_rate=0.005, seed=seed)
    tunedock("train", recipe, "--out", folder / "run")
    # Otherwise a test could not tell whose answer it got.
    assert statistics.stdev(row["score_positive"] for row in predictions(folder / "run", REVIEWS)[:8]) > 0.03
    return folder / "run"


@pytest.fixture(scope="session")
def run(tmp_path_factory, base_model):
    return _train(tmp_path_factory.mktemp("first"), base_model, seed=0)


@pytest.fixture(scope="session")
def release(run):
    """The gate gets too few rows to pass a faster precision, so that answers can be compared closely."""
    return package(run, run.parent / "releases", "--data", REVIEWS)


@pytest.fixture(scope="session")
def embedder_release(tmp_path_factory):
    folder = save_tiny_embedder(tmp_path_factory.mktemp("embedder") / "vectors", prompts={"query": "Would not "})
    return package(folder, folder.parent / "releases")


@pytest.fixture(scope="session")
def generator_release(tmp_path_factory):
    folder = save_tiny_generator(tmp_path_factory.mktemp("generator") / "writer")
    return package(folder, folder.parent / "releases")


@pytest.fixture(scope="session")
def second_release(tmp_path_factory, base_model):
    """Another version of the same model."""
    run = _train(tmp_path_factory.mktemp("second"), base_model, seed=1)
    return package(run, run.parent / "releases", "--data", REVIEWS)
