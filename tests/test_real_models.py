"""Published models, downloaded from the hub."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from transformers import pipeline

from tests.support.commands import TUNEDOCK, package, predictions, tunedock, write_recipe
from tests.support.models import REVIEWS, ROOT, review_rows
from tests.support.servers import started
from tunedock_training.models.base_model import fetch_base_model
from tunedock_training.runs.opening import open_predictor

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [text for text, _ in review_rows()[:8]]


def test_the_readmes_commands_tell_good_from_bad(tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## ")[0]
    *steps, serve = (shlex.split(line, comments=True)[1:] for line in re.findall(r"(?m)^tunedock .*", readme))
    (request,) = re.findall(r"(?m)^curl .*", readme)
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    for step in steps:
        subprocess.run([TUNEDOCK, *step], cwd=tmp_path, check=True)
    with started(*serve, cwd=tmp_path) as server:
        command = shlex.split(request.replace("http://127.0.0.1:8080", server.wait_ready(seconds=300).url))
        good, bad = json.loads(subprocess.run([*command, "--noproxy", "*"], capture_output=True, check=True).stdout)
    assert good > 0.9 and bad < 0.1


def test_a_fine_tuned_hub_model_answers_as_its_pipeline_does(tmp_path):
    rows = predictions(package(SST2, tmp_path, "--name", "sst2"), REVIEWS)[:40]
    reference = pipeline("text-classification", str(fetch_base_model(SST2).folder))([row["text"] for row in rows])
    for row, expected in zip(rows, reference, strict=True):
        assert row["prediction"] == expected["label"]
        assert row[f"score_{expected['label']}"] == pytest.approx(expected["score"], abs=1e-4)


def test_a_published_decoder_trains_and_packages(tmp_path):
    tunedock(
        "train",
        write_recipe(tmp_path, "distilbert/distilgpt2", {"validation": REVIEWS}, steps=3),
        "--out",
        tmp_path / "run",
    )
    release = json.loads(package(tmp_path / "run", tmp_path / "releases", "--data", REVIEWS).read_text())
    assert release["gate"]["label_agreement"] == 1 and len(release["base_revision"]) == 40


@pytest.mark.parametrize(
    ("model", "prompt"),
    [
        ("sentence-transformers/all-MiniLM-L12-v2", ""),
        ("sentence-transformers/all-mpnet-base-v2", ""),
        ("intfloat/e5-small-v2", "query: "),
    ],
)
def test_a_published_embedder_gives_the_vectors_of_sentence_transformers(tmp_path, model, prompt):
    expected = SentenceTransformer(str(fetch_base_model(model).folder)).encode(TEXTS, prompt=prompt)
    with open_predictor(str(package(model, tmp_path))) as embedder:
        np.testing.assert_allclose(embedder.run(TEXTS).values, expected, atol=1e-4)


@pytest.mark.parametrize("model", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_published_generator_writes_what_generate_writes(tmp_path, model):
    reference = pipeline("text-generation", str(fetch_base_model(model).folder), dtype="float32")
    asked = [[{"role": "user", "content": text}] if reference.tokenizer.chat_template else text for text in TEXTS[:3]]
    expected = reference(asked, max_new_tokens=12, do_sample=False, return_full_text=False)
    with open_predictor(str(package(model, tmp_path))) as generator:
        written = [result["text"] for result in generator.predict(TEXTS[:3], max_tokens=12)]
    assert written == [each["generated_text"] for (each,) in expected]
