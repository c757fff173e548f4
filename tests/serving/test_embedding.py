"""Archives of embedders against sentence-transformers itself."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

from tests.support.commands import package, refusal
from tests.support.models import review_rows, save_tiny_model
from tests.support.other_tasks import save_tiny_embedder
from tunedock_training.runs.opening import open_predictor

TEXTS = ["good", *(text for text, _ in review_rows()[:5]), " ".join(text for text, _ in review_rows()[:40])]
PROMPTS = {"prompts": {"query": "Would not ", "passage": "The "}, "default_prompt_name": "passage"}


def assert_same_vectors(folder, out, prompt_names=(None,)):
    reference = SentenceTransformer(str(folder), device="cpu")
    with open_predictor(str(package(folder, out))) as embedder:
        for name in prompt_names:
            vectors = [result["embedding"] for result in embedder.predict(TEXTS, prompt_name=name)]
            np.testing.assert_allclose(vectors, reference.encode(TEXTS, prompt_name=name), atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "pooling", "after", "settings"),
    [
        ("bert", Pooling(32, "cls"), [Dense(32, 8), Dense(8, 4, False, torch.nn.Identity()), Normalize()], {}),
        ("roberta", Pooling(32, ("max", "mean_sqrt_len_tokens")), [], PROMPTS),
        ("distilbert", Pooling(32, "mean", include_prompt=False), [Normalize()], PROMPTS),
        ("modernbert", Pooling(32, "weightedmean"), [], {"truncate_dim": 16}),
        ("bloom", Pooling(32, "lasttoken"), [], {}),
    ],
)
def test_every_step_of_a_model_is_honoured(architecture, pooling, after, settings, tmp_path):
    transformer = Transformer(str(save_tiny_model(tmp_path / "base", architecture)), max_seq_length=24)
    model = SentenceTransformer(modules=[transformer, pooling, *after], device="cpu", **settings)
    model.save(str(tmp_path / "model"), create_model_card=False)
    assert_same_vectors(tmp_path / "model", tmp_path / "out", [None, *settings.get("prompts", ())])


def test_a_model_in_the_older_form(tmp_path):
    folder = save_tiny_embedder(tmp_path / "model")
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12, "do_lower_case": true}')
    assert_same_vectors(folder, tmp_path / "out")


def test_a_step_of_the_models_own_is_refused(tmp_path):
    folder = save_tiny_embedder(tmp_path / "model")
    (folder / "modules.json").write_text(json.dumps([{"path": "", "type": "custom.Transformer"}]))
    assert "cannot run" in refusal("package", folder, "--out", tmp_path / "out")
