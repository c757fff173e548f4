"""A generator's weights keep their precision. Here a tiny model counts as large."""

import json
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load, load_file, save
from transformers import AutoModelForCausalLM

from tests.support.commands import archive_of, edited_archive, package, refusal, release_with
from tests.support.other_tasks import GENERATORS, save_in_16_bits, save_tiny_generator, train_writer
from tunedock import memory
from tunedock.release import Release
from tunedock_serving.engine import stored_weights
from tunedock_serving.predictors import storage
from tunedock_serving.predictors.generation import Generator
from tunedock_training.release import gate
from tunedock_training.runs.opening import load_model, open_predictor

TEXTS = ["question 1", "The parcel arrived. " * 4]
WEIGHTS = "model/model.safetensors"
_HEADS = {"num_key_value_heads": 2, "head_dim": 8}


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(memory, "LARGE_MODEL_WEIGHTS", 0)
    monkeypatch.setattr(storage, "_LEAST_STORED_WEIGHTS", 500)
    monkeypatch.setitem(stored_weights._PART_WEIGHTS, "cpu", 700)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_in_16_bits(save_tiny_generator(tmp_path_factory.mktemp("base") / "base"))


@pytest.mark.parametrize("architecture", [*GENERATORS, "gemma2", "mixtral"])
def test_a_large_model_computes_as_in_float32_and_holds_no_float32_matrix(architecture, tmp_path, large, monkeypatch):
    for name in ("gemma2", "mixtral"):
        monkeypatch.setitem(GENERATORS, name, GENERATORS["llama"] | _HEADS)
    folder, ids = save_in_16_bits(save_tiny_generator(tmp_path, architecture)), torch.arange(60, 90)[None]
    module, _ = storage.load_causal_lm(folder)
    assert {each.data.dtype for each in module.parameters() if each.numel() >= 500} == {torch.bfloat16}
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(ids).logits
        torch.testing.assert_close(module(ids).logits, expected, atol=1e-4, rtol=1e-4)


def test_a_large_model_learns_the_adapter_that_a_small_one_does(base, tmp_path_factory, request):
    def adapter():
        run = train_writer(tmp_path_factory.mktemp("run"), base, steps=3, learning_rate=0.001, precision="float32")
        return load_file(run / "model" / "adapter_model.safetensors")

    whole = adapter()
    request.getfixturevalue("large")
    torch.testing.assert_close(adapter(), whole, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("method", "size"), [("lora", "small"), ("lora", "large"), ("qlora", "large"), ("full", "small"), ("full", "large")]
)
def test_the_archive_has_the_bases_precision_and_the_trained_answers(base, tmp_path, method, size, request):
    if size == "large":
        request.getfixturevalue("large")
    before = (base / "model.safetensors").read_bytes()
    run = train_writer(tmp_path, base, method=method, learning_rate=0.003)
    release = package(run, tmp_path, "--no-adapter-only")
    stored = zipfile.ZipFile(archive_of(release)).read(WEIGHTS)
    assert {each.dtype for each in load(stored).values()} == {torch.bfloat16} and len(stored) == len(before)
    assert (Release.read(release).stored_precision, (base / "model.safetensors").read_bytes()) == ("bfloat16", before)
    trained, untrained = (Generator(load_model(str(each))).run(TEXTS).values for each in (run, base))
    with open_predictor(str(release), precision="float32") as served:
        gap = np.abs(served.run(TEXTS).values - trained).max()
    assert gap < (1e-4 if method == "full" else 0.1) < np.abs(untrained - trained).max()


def test_an_adapter_that_rounding_would_spoil_stays_separate(base, tmp_path, monkeypatch):
    run = train_writer(tmp_path, base)
    monkeypatch.setattr(gate, "ROUNDING_TOLERANCE", 0)
    assert "Pass --adapter-only" in refusal("package", run, "--out", tmp_path, "--no-adapter-only")
    release = Release.read(package(run, tmp_path))
    assert release.base and release.gate.largest_probability_gap < 1e-3


def test_with_few_texts_16_bits_are_for_gpus_only_and_a_wrong_weight_fails(base, tmp_path):
    release = package(base, tmp_path)
    assert "float16" in Release.read(release).gpu_variants
    with open_predictor(str(release)) as served:
        assert served.precision == "float32" or served.device.type == "cuda"
    weights = load(zipfile.ZipFile(archive_of(release)).read(WEIGHTS))
    weights["model.layers.1.mlp.up_proj.weight"][0] = 0
    wrong = release_with(release, edited_archive(release, {WEIGHTS: save(weights, {"format": "pt"})}), tmp_path / "in")
    (tmp_path / "rows.jsonl").write_text(json.dumps({"text": "a"}))
    assert "fails its probes" in refusal("evaluate", wrong, tmp_path / "rows.jsonl")


@given(st.floats(-100, 100, width=32), st.sampled_from([torch.bfloat16, torch.float16]))
def test_rounding_goes_to_a_neighbour_and_is_right_on_average(value, dtype):
    rounded = storage.round_to(torch.full((100, 100), value), dtype)
    low, high = rounded.aminmax()
    assert low.nextafter(high) == high
    step = float(low.nextafter(low + 1000).double() - low.double())
    assert abs(float(rounded.double().mean()) - value) <= step / 30
