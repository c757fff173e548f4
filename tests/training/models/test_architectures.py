"""Each architecture, with no settings of its own, from a recipe to an archive."""

import json
import subprocess
import sys
import zipfile
from itertools import product

import numpy as np
import pytest
import torch
from safetensors import safe_open
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from tests.support.commands import archive_of, package, refusal, tunedock, write_recipe
from tests.support.models import ARCHITECTURES, WINDOW, review_rows, save_tiny_model
from tunedock_serving.predictors.classification import Classifier
from tunedock_training.runs.opening import load_model, open_predictor

TEXTS = [text for text, _ in review_rows()]
LONGEST = " ".join(TEXTS[:40])
CASES = list(product(ARCHITECTURES, ["cosine", "transformers"]))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folders = {case: tmp_path_factory.mktemp("-".join(case)) for case in CASES}
    for (architecture, head), folder in folders.items():
        base = save_tiny_model(folder / "base", architecture)
        recipe = write_recipe(folder, base, {"validation_fraction": 0.1}, steps=6, learning_rate=0.01, head=head)
        tunedock("train", recipe, "--out", folder / "run")
    return folders


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def folder(request, trained):
    return trained[request.param]


@pytest.fixture(scope="module")
def archive(folder):
    archive = archive_of(package(folder / "run", folder / "releases", "--data", folder / "run" / "validation.jsonl"))
    with zipfile.ZipFile(archive) as contents:
        contents.extractall(folder / "unpacked")
    return archive


@pytest.fixture(scope="module")
def packaged(archive):
    with open_predictor(str(archive)) as predictor:
        yield predictor


RELOAD = """
import json, sys, torch
from tunedock_training.runs.opening import load_model, open_predictor
from tunedock_serving.predictors.classification import Classifier
torch.manual_seed(int(sys.argv[1]))
for run in sys.argv[2:]:
    with open_predictor(run) as model:
        print(json.dumps(model.run([probe.text for probe in model.manifest.probes]).values.tolist()))
"""


@pytest.mark.parametrize("seed", ["1", "2"])
def test_a_fresh_process_answers_as_the_model_in_memory_did(trained, seed):
    runs = [folder / "run" for folder in trained.values()]
    output = subprocess.run([sys.executable, "-c", RELOAD, seed, *runs], stdout=subprocess.PIPE, check=True).stdout
    for run, line in zip(runs, output.splitlines(), strict=True):
        in_memory = [probe["output"] for probe in json.loads((run / "run.json").read_text())["manifest"]["probes"]]
        np.testing.assert_allclose(json.loads(line), in_memory, atol=1e-5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_new_weight_of_transformers_head_is_saved(trained, architecture):
    folder = trained[architecture, "transformers"]
    _, report = AutoModelForSequenceClassification.from_pretrained(folder / "base", output_loading_info=True)
    with safe_open(folder / "run" / "model" / "adapter_model.safetensors", "pt") as adapter:
        saved = {name.removeprefix("base_model.model.") for name in list(adapter.keys())}
    assert report["missing_keys"] and set(report["missing_keys"]) <= saved


def test_the_adapter_changes_the_answers(folder):
    model = load_model(str(folder / "run"))
    adapted = Classifier(model).run(TEXTS[:8]).values
    for name, weight in model.module.named_parameters():
        if "lora_B" in name:
            weight.data.zero_()
    assert np.abs(Classifier(model).run(TEXTS[:8]).values - adapted).max() > 1e-3


def test_config_and_tokenizer_agree_on_padding(folder, archive):
    tokenizer = AutoTokenizer.from_pretrained(folder / "unpacked" / "model")
    config = json.loads((folder / "unpacked" / "model" / "config.json").read_text())
    # Only transformers' own head finds a text's end by that id.
    assert tokenizer.pad_token_id is not None and (
        "cosine" in folder.name or config["pad_token_id"] == tokenizer.pad_token_id
    )
    assert tokenizer.padding_side == "right"


@pytest.mark.parametrize("size", [1, 2, 7])
def test_the_archive_matches_the_eager_unmerged_model_at_any_shape(folder, packaged, size):
    short, middle = "good", " ".join(TEXTS[:3])
    batches = [[short] * size, [middle] * size, [LONGEST] * size, ([short, LONGEST, middle] * 3)[:size]]
    trained = load_model(str(folder / "run"))
    with torch.no_grad():
        for batch in batches:
            inputs = [
                trained.tokenizer(text, truncation=True, max_length=WINDOW, return_tensors="pt") for text in batch
            ]
            eager = torch.cat(
                [Classifier(trained).forward(trained.module, each.to(trained.device)) for each in inputs]
            ).cpu()
            np.testing.assert_allclose(packaged.run(batch).values, eager, atol=1e-4)


def test_transformers_head_gives_the_same_scores_in_a_pipeline(trained, tmp_path):
    folder = trained["roberta", "transformers"]
    with zipfile.ZipFile(archive_of(package(folder / "run", tmp_path))) as contents:
        contents.extractall(tmp_path)
    expected = [answer["score"] for answer in pipeline("text-classification", str(tmp_path / "model"))(TEXTS[:8])]
    with open_predictor(str(folder / "run")) as ours:
        assert [max(each["scores"].values()) for each in ours.predict(TEXTS[:8])] == pytest.approx(expected, abs=1e-4)


def test_batch_mates_do_not_move_an_answer(packaged):
    alone = packaged.run([TEXTS[0]]).values[0]
    for batch in ([TEXTS[0], LONGEST], [LONGEST, TEXTS[0]], TEXTS[:30]):
        np.testing.assert_allclose(packaged.run(batch).values[batch.index(TEXTS[0])], alone, atol=1e-4)


def test_the_whole_window_is_used_and_a_cut_is_reported(packaged):
    assert packaged.manifest.max_length == WINDOW
    assert ["truncated" in result for result in packaged.predict([LONGEST, TEXTS[0]])] == [True, False]


def test_an_architecture_that_padding_would_change_is_refused_before_training(tmp_path):
    base = save_tiny_model(tmp_path / "base", "xlnet", d_model=32, n_layer=1, n_head=2, d_inner=32)
    assert "Padding changes" in refusal(
        "train", write_recipe(tmp_path, base, head="transformers"), "--out", tmp_path / "run"
    )
    assert not (tmp_path / "run").exists()
