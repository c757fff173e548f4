"""A published model is served as its own library would run it, or is refused for the true cause."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from tokenizers import processors

from tests.support.commands import archive_of, package, refusal, write_csv, write_recipe
from tests.support.models import ARCHITECTURES, review_rows, save_tiny_model, tiny_tokenizer
from tests.support.other_tasks import save_tiny_embedder
from tunedock.recipe import load_recipe
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.models.base_model import fetch_base_model
from tunedock_training.runs.opening import open_predictor

TEXTS = [text for text, _ in review_rows()[:6]]


def their_scores(model, tokenizer):
    with torch.no_grad():
        return torch.cat([model.eval()(**tokenizer(text, return_tensors="pt")).logits.softmax(-1) for text in TEXTS])


def our_outputs(folder, out, *options):
    with open_predictor(str(package(folder, out, *options))) as predictor:
        return predictor.run(TEXTS).values


@pytest.mark.parametrize("head", ["cosine", "transformers"])
def test_a_backbone_with_missing_weights_is_refused(tmp_path, head):
    base = save_tiny_model(tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    save_file({f"_orig_mod.{name}": value for name, value in weights.items()}, base / "model.safetensors")
    recipe = write_recipe(tmp_path, base, head=head, method="full")
    assert "lacks the weights" in refusal("train", recipe, "--out", tmp_path / "run")


@pytest.mark.parametrize("special", [False, True])
def test_a_token_with_no_embedding_is_named(tmp_path, special):
    base, tokenizer = save_tiny_model(tmp_path / "base"), tiny_tokenizer("bert")
    tokenizer.add_tokens([TEXTS[0]], special_tokens=special)
    tokenizer.save_pretrained(base)
    assert f"the token {TEXTS[0]!r}" in refusal("train", write_recipe(tmp_path, base), "--out", tmp_path / "run")


@pytest.mark.parametrize("padding", [None, 3])
def test_a_decoder_classifier_reads_the_token_that_transformers_reads(tmp_path, padding):
    folder = save_tiny_model(tmp_path / "model", "gpt2", labels=["a", "b"], pad_token_id=padding)
    tokenizer = tiny_tokenizer("gpt2")
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    tokenizer.save_pretrained(folder)
    expected = their_scores(transformers.AutoModelForSequenceClassification.from_pretrained(folder), tokenizer)
    np.testing.assert_allclose(our_outputs(folder, tmp_path), expected, atol=1e-4)


@pytest.mark.parametrize("beside", ["nothing", "merged weights", "base weights"])
def test_an_adapter_is_applied_once(tmp_path, beside):
    base, folder, tokenizer = save_tiny_model(tmp_path / "base"), tmp_path / "tuned", tiny_tokenizer("bert")
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    if beside == "base weights":
        plain.save_pretrained(folder)
    adapted = peft.get_peft_model(plain, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False))
    adapted.save_pretrained(folder)
    expected = their_scores(adapted, tokenizer)
    if beside == "merged weights":
        adapted.merge_and_unload().save_pretrained(folder)
    np.testing.assert_allclose(our_outputs(folder, tmp_path / "out"), expected, atol=1e-4)
    shutil.rmtree(base)
    assert "base_model_name_or_path" in refusal("package", folder, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("BertForTokenClassification", {}, "labels each token"),
        ("BertForQuestionAnswering", {}, "span"),
        ("BertForSequenceClassification", {"num_labels": 1}, "cross-encoder"),
        ("BertForSequenceClassification", {"id2label": {0: "ENTAILMENT", 1: "NEUTRAL"}}, "pair of texts"),
        ("T5ForConditionalGeneration", {"d_ff": 8, "d_kv": 4}, "encoder-decoder"),
    ],
)
def test_other_kinds_of_model_are_called_what_they_are(tmp_path, kind, settings, cause):
    model_class = getattr(transformers, kind)
    model_class(model_class.config_class(**ARCHITECTURES["bert"], vocab_size=500, **settings)).save_pretrained(tmp_path)
    tiny_tokenizer("bert").save_pretrained(tmp_path)
    assert cause in refusal("package", tmp_path, "--out", tmp_path / "out")


def test_a_setfit_model_is_not_served_without_its_head_unasked(tmp_path):
    folder = save_tiny_embedder(tmp_path / "model")
    (folder / "model_head.pkl").touch()
    assert "SetFit" in refusal("package", folder, "--out", tmp_path)
    assert our_outputs(folder, tmp_path, "--task=embedding").shape == (6, 32)


def test_the_model_folder_of_an_archive_is_not_served_without_its_head(release, tmp_path):
    shutil.unpack_archive(archive_of(release), tmp_path, "zip")
    assert "Pass the run folder or the .mar" in refusal("package", tmp_path / "model", "--out", tmp_path / "out")


def test_e5_gets_its_prompts_and_no_text_gets_two(tmp_path):
    folder = save_tiny_embedder(tmp_path / "e5-small-v2")
    query, passage = (SentenceTransformer(str(folder)).encode(TEXTS, prompt=each) for each in ("query: ", "passage: "))
    with open_predictor(str(package(folder, tmp_path))) as served:
        np.testing.assert_allclose(served.run(TEXTS).values, query, atol=1e-4)
        np.testing.assert_allclose(served.run(TEXTS, prompt_name="document").values, passage, atol=1e-4)
        assert served.prepare(["passage: one", "two"]) == ["passage: one", "query: two"]
    bare = SentenceTransformer(str(folder)).encode(TEXTS)
    np.testing.assert_allclose(our_outputs(folder, tmp_path, "--query-prompt="), bare, atol=1e-4)


@pytest.mark.parametrize(
    ("own", "keys", "starts"),
    [
        ({"query": "not ", "passage": "very "}, [], ["not", "very"]),
        ({}, ["prompts={query: 'so ', document: 'the '}"], ["so", "the"]),
        ({"query": "not "}, ["data.similarity=grade"], ["good", "bad"]),
    ],
)
def test_queries_and_documents_are_trained_with_their_prompts(tmp_path, own, keys, starts):
    file = write_csv(tmp_path / "rows.csv", [("good", "bad", n + 2) for n in range(2)], ("query", "document", "grade"))
    path = write_recipe(
        tmp_path, save_tiny_embedder(tmp_path / "base", prompts=own), {"train": file, "validation": file}
    )
    bench = Workbench(recipe := load_recipe(path, ["task=embedding", *keys]))
    embedder = bench.untrained(recipe.training)
    assert [embedder.tokenizer.decode(column[0][1]) for column in bench.rows(embedder)[0].columns] == starts


@pytest.mark.parametrize("name", ["chat_template.jinja", "1_Pooling/config.json"])
def test_every_file_that_decides_the_answers_is_in_a_folders_hash(tmp_path, name):
    folder = save_tiny_embedder(tmp_path / "base")
    before = fetch_base_model(str(folder)).revision
    (folder / name).write_text(json.dumps({"pooling_mode": "cls"}))
    assert fetch_base_model(str(folder)).revision != before
