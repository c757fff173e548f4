import os

import pytest
from hypothesis import settings

from tests.support.commands import package, tunedock, write_recipe
from tests.support.models import save_tiny_model

os.environ["PULUMI_SKIP_UPDATE_CHECK"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("models") / "tiny-bert")


def _train(folder, base_model, seed):
    recipe = write_recipe(folder, base_model, steps=22, learning_rate=0.01, seed=seed)
    tunedock("train", recipe, "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="session")
def run(tmp_path_factory, base_model):
    return _train(tmp_path_factory.mktemp("first"), base_model, seed=0)


@pytest.fixture(scope="session")
def release(run):
    return package(run, run.parent / "releases")


@pytest.fixture(scope="session")
def second_release(tmp_path_factory, base_model):
    """Another version of the same model."""
    run = _train(tmp_path_factory.mktemp("second"), base_model, seed=1)
    return package(run, run.parent / "releases")
