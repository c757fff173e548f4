"""Continuous batching against transformers' own `generate`."""

import json
import zipfile
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load, save
from transformers import AttentionInterface

from tests.support.commands import archive_of, edited_archive, package, refusal, release_with
from tests.support.other_tasks import GENERATORS, save_tiny_generator, train_writer
from tunedock.errors import UserError
from tunedock.release import Release, base_path
from tunedock_serving.engine import decoder
from tunedock_serving.engine.decoder import Decoder
from tunedock_serving.engine.detokenizer import split_at_stop
from tunedock_serving.engine.sampling import choose_token
from tunedock_serving.predictors.generation import Generator
from tunedock_serving.worker import Worker
from tunedock_training.runs.opening import load_model, open_predictor

PROMPTS = ["a", "The parcel arrived. " * 15, "Grüße aus Köln", "x" * 70, "Why?"]


@pytest.mark.parametrize("architecture", GENERATORS)
def test_greedy_text_is_that_of_generate_alone_and_in_a_crowd(architecture, tmp_path):
    folder = str(save_tiny_generator(tmp_path, architecture, template=None))
    reference, expected = Generator(load_model(folder)), []
    for prompt in PROMPTS:
        ids = torch.tensor([reference.prompts.prompt_ids(prompt)], device=reference.device)
        written = reference.module.generate(ids, max_new_tokens=16, do_sample=False)[0, ids.shape[1] :]
        expected.append(reference.tokenizer.decode(written))
    with open_predictor(folder) as generator:
        assert generator.decoder.batches == (architecture not in ("bloom", "mamba", "gpt_neo"))
        assert [result["text"] for result in generator.predict(PROMPTS, max_tokens=16)] == expected
        assert generator.predict(PROMPTS[1:2], max_tokens=16)[0]["text"] == expected[1]


def test_a_prompt_that_overflows_fails_alone(generator_release):
    with open_predictor(str(generator_release)) as generator:
        expected = generator.predict(["a"], max_tokens=4)
        generator.module.get_input_embeddings().weight.data[generator.prompts.text_ids("#")] = torch.nan
        broken, *others = generator.predict(["#", "a"], max_tokens=4)
    assert broken["error"]["code"] == 500 and others == expected


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=2, max_size=4), max_size=1))
def test_pieces_add_up_to_the_text_before_the_stop(pieces, stops):
    sent = held = ""
    for piece in pieces:
        text, held, stopped = split_at_stop(held + piece, stops)
        sent += text
        if stopped:
            break
    assert sent + held == "".join(pieces).split(stops[0] if stops else "none")[0]


@pytest.mark.parametrize(
    ("temperature", "top_p", "shares"),
    [(1, 1, [0.1, 0.6, 0.3]), (1, 0.8, [0, 2 / 3, 1 / 3]), (0.5, 1, [0.02, 0.78, 0.2]), (1, 0, [0, 1, 0])],
)
def test_tokens_are_drawn_in_the_right_shares(temperature, top_p, shares):
    logits, random = torch.tensor([0.1, 0.6, 0.3]).log(), torch.Generator().manual_seed(0)
    drawn = [choose_token(logits, temperature, top_p, random) for _ in range(2000)]
    assert [drawn.count(token) / 2000 for token in range(3)] == pytest.approx(shares, abs=0.03)


@pytest.fixture(scope="module", params=["lora", "qlora"])
def adapted(request, tmp_path_factory):
    """A run that has learnt one answer by heart, and the answer of its base model."""
    folder = tmp_path_factory.mktemp(request.param)
    train_writer(folder, save_tiny_generator(folder / "base"), method=request.param)
    return folder


def figures(model, **options):
    with open_predictor(str(model), **options) as generator:
        return generator.run(PROMPTS).values


@pytest.mark.parametrize("form", ["--adapter-only", "--no-adapter-only"])
def test_either_form_of_archive_has_the_trained_adapter(adapted, form, tmp_path):
    release = package(adapted / "run", tmp_path, form)
    trained, served = (
        Generator(load_model(str(adapted / "run"))).run(PROMPTS).values,
        figures(release, precision="float32"),
    )
    np.testing.assert_allclose(served, trained, atol=1e-3)
    assert np.abs(served - figures(adapted / "base")).max() > 0.2
    with open_predictor(str(release)) as fastest:
        assert len(fastest.predict(["question 1"], max_tokens=2)[0]["text"]) in (1, 2)


def test_adapters_share_one_base_archive_and_need_that_very_file(adapted, tmp_path):
    first, second = (package(adapted / "run", tmp_path, "--adapter-only", "--name", name) for name in "ab")
    (base,) = tmp_path.glob("base-*.mar")
    assert Release.read(first).base == Release.read(second).base
    assert base_path(tmp_path, Release.read(first).base.digest) == base
    assert "model/model.safetensors" not in zipfile.ZipFile(archive_of(first)).namelist()

    with zipfile.ZipFile(archive_of(first)) as archive:
        weights = load(archive.read("model/adapter_model.safetensors"))
    fresh = save({name: weight * ("lora_A" in name) for name, weight in weights.items()})
    renamed = save({name.replace("layers.1", "layers.9"): weight for name, weight in weights.items()})
    for content, message in ((fresh, "fails its probes"), (renamed, "does not fit its base model")):
        changed = release_with(second, edited_archive(first, {"model/adapter_model.safetensors": content}), tmp_path)
        assert message in refusal("evaluate", changed, adapted / "rows.csv")

    base.write_bytes(base.read_bytes()[:-1])
    assert "is corrupt" in refusal("evaluate", first, adapted / "rows.csv")
    base.unlink()
    assert "holds only an adapter" in refusal("serve", first)


@pytest.mark.parametrize(
    "settings", [{"repetition_penalty": 1.8}, {"no_repeat_ngram_size": 1, "suppress_tokens": [70]}]
)
def test_a_published_models_generation_config_is_applied(tmp_path, settings):
    folder = save_tiny_generator(tmp_path / "writer", template=None)
    with open_predictor(str(folder)) as plain:
        without = plain.predict(["aaaa"], max_tokens=40)[0]["text"]
    config = folder / "generation_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    reference = Generator(load_model(str(folder)))
    with open_predictor(str(package(folder, tmp_path))) as served:
        ids = torch.tensor([reference.prompts.prompt_ids("aaaa")], device=reference.device)
        expected = reference.tokenizer.decode(reference.module.generate(ids, max_new_tokens=40)[0, 4:])
        assert served.predict(["aaaa"], max_tokens=40)[0]["text"] == expected != without
    config.write_text(json.dumps({"num_beams": 4}))
    assert "num_beams" in refusal("package", folder, "--out", tmp_path)


def test_probes_and_the_gate_run_the_engine(generator_release, tmp_path, monkeypatch):
    attend = decoder._attend
    monkeypatch.setattr(Decoder, "_can_batch", lambda _: True)
    with monkeypatch.context() as broken:
        broken.setitem(AttentionInterface._global_mapping, "tunedock", lambda *a, **k: attend(*a, **k | {"scaling": 9}))
        with pytest.raises(UserError, match="fails its probes"), open_predictor(str(generator_release)):
            pass
    monkeypatch.setitem(GENERATORS["mistral"], "sliding_window", 300)
    folder = save_tiny_generator(tmp_path / "writer", "mistral")
    package(folder, tmp_path)
    unwindowed = lambda *a, **k: attend(*a, **k | {"sliding_window": None})  # noqa: E731
    monkeypatch.setitem(AttentionInterface._global_mapping, "tunedock", unwindowed)
    assert "Past 300 tokens" in refusal("package", folder, "--out", tmp_path)


def test_a_gpu_number_means_cuda_only_where_there_is_cuda(generator_release, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("gc.freeze", lambda: None)
    with zipfile.ZipFile(archive_of(generator_release)) as archive:
        archive.extractall(tmp_path)
    worker = Worker()
    worker.initialize(Mock(system_properties={"model_dir": tmp_path, "gpu_id": 0}, model_yaml_config={}))
    assert worker.facts()["device"] == "cpu"
